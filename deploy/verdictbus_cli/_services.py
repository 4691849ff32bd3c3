"""`verdictbus gateway` and `verdictbus worker`."""

import asyncio
import json
import signal
from pathlib import Path
from typing import Annotated, Any

import typer

from verdictbus._transport.connection import Connection
from verdictbus._transport.settings import Settings
from verdictbus._transport.subjects import is_plain_token
from verdictbus_cli._lifecycle import leave_stuck_threads, ready, run_until_signalled
from verdictbus_cli._options import PipelinePath, UsageError, connects
from verdictbus_gateway._pipeline import Pipeline
from verdictbus_gateway._pipeline_file import HUMAN, PASSTHROUGH
from verdictbus_gateway._reloading import Reloader
from verdictbus_gateway._service import Gateway
from verdictbus_interceptors._runner import Runner
from verdictbus_interceptors._worker import MAX_IN_FLIGHT, Worker

CONFIG_VARIABLE = "VERDICTBUS_CONFIG"


@connects
def gateway(path: PipelinePath, *, settings: Settings) -> None:
    """Run one gateway replica. It creates its streams if they are missing."""
    pipeline = Pipeline.load(path)

    async def serve() -> None:
        async with Connection(settings, "verdictbus gateway") as connection:
            service = Gateway(connection, pipeline)
            reloader = Reloader(service, path)
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reloader.reload)
            await connection.open(patience=None)
            async with service:
                description = f"gateway {connection.replica}, pipeline {pipeline.digest[:19]}"
                await asyncio.gather(ready(description), reloader.watch())

    run_until_signalled(serve())


@connects
def worker(
    reference: Annotated[str, typer.Argument(metavar="MODULE:NAME", help="A class or function.")],
    id: Annotated[str, typer.Option(help="The id that the pipeline knows it by.")],
    config: Annotated[
        str, typer.Option(envvar=CONFIG_VARIABLE, help="The class's arguments, as a JSON object.")
    ] = "{}",
    resolver: Annotated[
        bool, typer.Option("--resolver", help="Serve a plain function as an approval resolver.")
    ] = False,
    max_in_flight: Annotated[
        int, typer.Option(min=1, help="Calls past this many are refused.")
    ] = MAX_IN_FLIGHT,
    *,
    settings: Settings,
) -> None:
    """Run one replica of an interceptor or a resolver."""
    if not is_plain_token(id) or id.lower() in (HUMAN, PASSTHROUGH):
        raise UsageError(
            f"--id is 1 to 64 letters, digits, - and _, and not {HUMAN} or {PASSTHROUGH}"
        )
    runner = Runner.load(
        reference, _parse_config(config), Path.cwd(), "resolver" if resolver else None
    )

    async def serve() -> None:
        async with Connection(settings, f"verdictbus worker {id}") as connection:
            await connection.open(patience=None)
            async with Worker(connection, id, runner, max_in_flight):
                await ready(f"{runner.role} {id}, replica {connection.replica}")

    run_until_signalled(serve())
    leave_stuck_threads()


def _parse_config(text: str) -> dict[str, Any]:
    try:
        config = json.loads(text)
    except json.JSONDecodeError as error:
        raise UsageError(f"--config is not JSON: {error}") from None
    if not isinstance(config, dict):
        raise UsageError("--config should be a JSON object")
    return config
