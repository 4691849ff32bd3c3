"""Bounds the work that a service has in hand, so that overload is a refusal and not a queue."""

import asyncio
import logging
from collections.abc import AsyncIterable, Coroutine
from typing import Any

_log = logging.getLogger("verdictbus")


async def read_within(chunks: AsyncIterable[bytes], max_bytes: int) -> bytes | None:
    """The whole body, or None as soon as it is past the limit."""
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > max_bytes:
            return None
    return bytes(body)


class Capacity:
    def __init__(self, max_count: int, max_bytes: int) -> None:
        self.max_count = max_count
        self.max_bytes = max_bytes
        self.count = 0
        self._bytes = 0

    def take(self, size: int) -> bool:
        if self.count >= self.max_count or self._bytes + size > self.max_bytes:
            return False
        self.force(size)
        return True

    def force(self, size: int) -> None:
        self.count += 1
        self._bytes += size

    def give_back(self, size: int) -> None:
        self.count -= 1
        self._bytes -= size

    def __str__(self) -> str:
        return f"{self.max_count} requests or {self.max_bytes // 2**20} MiB in flight"


class Tasks:
    """Holds on to background tasks, so that a drain can wait for them."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._forget)

    async def wait(self, patience: float) -> None:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + patience
        while self._running and loop.time() < deadline:
            await asyncio.wait(self._running, timeout=deadline - loop.time())

    async def cancel(self) -> None:
        for task in self._running:
            task.cancel()
        await self.wait(1)

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            # Left to asyncio, the exception's text would be logged, and it may hold payload.
            _log.error("a task ended with a %s", type(error).__name__)
