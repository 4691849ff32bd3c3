"""Runs a service until a signal tells it to drain."""

import asyncio
import gc
import os
import signal
import sys
import threading
from collections.abc import Coroutine
from typing import Any, NoReturn

import uvloop


def run_until_signalled(service: Coroutine[Any, Any, None]) -> None:
    """SIGTERM and Ctrl-C cancel `service`, which drains as it leaves its context managers."""

    async def supervise() -> None:
        task = asyncio.create_task(service)

        def stop() -> None:
            # A second signal must not cut the drain short.
            if not task.cancelling():
                task.cancel()

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    uvloop.run(supervise())


async def ready(description: str) -> NoReturn:
    """Says that the service serves, and waits to be cancelled."""
    # Decoding a large context allocates enough to set off collections that free nothing.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    print(f"ready: {description}", flush=True)
    await asyncio.Future()
    raise AssertionError


def leave_stuck_threads(code: int = 0) -> None:
    """Python waits for threads at exit, and a blocked interceptor would never let it."""
    others = [thread for thread in threading.enumerate() if thread.name.startswith("interceptor")]
    for thread in others:
        thread.join(1 / len(others))
    if any(thread.is_alive() for thread in others):
        sys.stdout.flush()
        os._exit(code)
