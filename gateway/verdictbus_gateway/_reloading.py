"""Keeps a gateway's pipeline in step with its file."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from verdictbus._files import MAX_FILE_BYTES, FileError
from verdictbus_gateway._pipeline import Pipeline
from verdictbus_gateway._service import Gateway

_log = logging.getLogger("verdictbus")

_POLL_SECONDS = 0.5


class Reloader:
    def __init__(self, gateway: Gateway, path: Path) -> None:
        self._gateway = gateway
        self._path = path

    def reload(self) -> None:
        try:
            pipeline = Pipeline.load(self._path)
        except FileError as error:
            self._gateway.file_refused = True
            for line in str(error).splitlines():
                _log.error("keeping the old pipeline: %s", line)
            return
        self._gateway.file_refused = False
        self._gateway.adopt(pipeline)
        _log.info("reloaded the pipeline: %s", pipeline.digest[:19])

    async def watch(self) -> NoReturn:
        """Compares content, since a mounted file changes by a swapped link and not in place."""
        loaded: bytes | None = self._gateway.pipeline.document.content
        previous = loaded
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            current = self._content()
            # A file caught half written can be valid with its last interceptors missing.
            if current == previous != loaded:
                loaded = current
                self.reload()
            previous = current

    def _content(self) -> bytes | None:
        with suppress(OSError), self._path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
        return None
