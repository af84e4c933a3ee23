"""The facts of Python code."""

from __future__ import annotations

from contextlib import suppress

from ...._base.files import UnreadableError
from ...snippets import Snippet
from ..collector import Collector
from .source import PythonSource
from .statements import StatementReader


def read_python(collector: Collector, snippet: Snippet) -> None:
    """Raises `UnreadableError` if it is not Python."""
    StatementReader(collector).read([PythonSource(snippet)])


def read_cells(collector: Collector, cells: list[Snippet]) -> int:
    """A notebook's cells share their names. Returns how many cannot be parsed."""
    sources = []
    for cell in cells:
        with suppress(UnreadableError):
            sources.append(PythonSource(cell))
    StatementReader(collector).read(sources)
    return len(cells) - len(sources)
