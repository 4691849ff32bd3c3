"""Writes to the terminal. Text from agents, workers and files can never act on it."""

import logging
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

_console = Console(highlight=False, soft_wrap=True)


def printable(text: object) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def say(*parts: str | tuple[str, str]) -> None:
    """One line. A part is text, or text and a style."""
    styled = (part if isinstance(part, tuple) else (part, "") for part in parts)
    _console.print(Text.assemble(*((printable(text), style) for text, style in styled)))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(*headings, box=None, pad_edge=False)
    for column in grid.columns:
        column.overflow = "fold"
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    _console.print(grid, soft_wrap=False, width=None if _console.is_terminal else 10_000)


def complain(error: object) -> None:
    for line in str(error).split("\n"):
        print(f"error: {printable(line)}", file=sys.stderr)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{record.levelname.lower()}: {printable(record.getMessage())}"


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("verdictbus").setLevel(logging.INFO)
