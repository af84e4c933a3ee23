"""The lines of a file, and the comments that silence findings."""

from __future__ import annotations

import re
from bisect import bisect_right

from .findings import Diagnostic

_SILENCER = re.compile(r"(#|<!--)[ \t]*sglang-compat:[ \t]*ignore")
_LINE_END = re.compile(r"\r\n|\r|\n")
_INDENT = re.compile(r'[ \t]*"?')  # a notebook's lines are in quotes


class Lines:
    def __init__(self, text: str) -> None:
        self._starts = [0, *(match.end() for match in _LINE_END.finditer(text))]
        self._marked: set[int] = set()
        self._below_a_mark: set[int] = set()
        for mark in _SILENCER.finditer(text) if "sglang-compat" in text else ():
            line = self.line_of(mark.start())
            if line not in self._marked and _INDENT.fullmatch(
                text, self._starts[line - 1], mark.start()
            ):
                self._below_a_mark.add(line + 1)
            self._marked.add(line)

    def line_of(self, position: int) -> int:
        return bisect_right(self._starts, position)

    def column_of(self, position: int) -> int:
        return position - self._starts[self.line_of(position) - 1] + 1

    def is_silenced(self, diagnostic: Diagnostic) -> bool:
        if not self._marked:
            return False
        command, *options = map(self.line_of, diagnostic.also_at or (diagnostic.position,))
        own = {self.line_of(diagnostic.position), *options}
        return command in self._below_a_mark or not (
            own.isdisjoint(self._marked) and own.isdisjoint(self._below_a_mark)
        )
