"""Shell text that is being read, with what is known about where it stands."""

from __future__ import annotations

from typing import NamedTuple

from ..snippets import Snippet
from .fragments import Fragment


class ShellText(NamedTuple):
    snippet: Snippet
    is_prose: bool
    quoting: int
    # Fragments of a Python program that stand at these positions of its string.
    inserted: dict[int, Fragment]
