"""Runs the cases that are named, or all of them."""

import asyncio
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.cases import CASES
from benchmarks.contenders import Field
from support.broker import Broker


async def run(names):
    with TemporaryDirectory() as folder, Broker(Path(folder, "broker")) as broker:
        for name in names:
            async with AsyncExitStack() as exits:
                await CASES[name](Field(broker, Path(folder), exits))


if unknown := set(sys.argv[1:]) - CASES.keys():
    sys.exit(f"there is no case {', '.join(unknown)}; choose from {', '.join(CASES)}")
asyncio.run(run(sys.argv[1:] or CASES))
