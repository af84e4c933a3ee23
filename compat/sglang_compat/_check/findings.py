"""What the checks make of the facts, and the comments that silence it."""

from __future__ import annotations

import re
from bisect import bisect_right
from typing import Literal, NamedTuple

from .._options.rules import Values
from .._releases import Release
from .facts import Item, OptionSet
from .snippets import Place

Severity = Literal["error", "warning", "note"]
_SILENCER = re.compile(r"(#|<!--)[ \t]*sglang-compat:[ \t]*ignore")
_LINE_END = re.compile(r"\r\n|\r|\n")
_INDENT = re.compile(r'[ \t]*"?')  # a notebook's lines are in quotes


class Option(NamedTuple):
    """An option or a variable, as one release reads it."""

    name: str
    value: object
    typed: str  # the flag, key or name as it is written
    item: Item
    flag: str = ""  # without a trainer's prefix; empty for a keyword or a variable
    texts: tuple[str, ...] = ()  # the flag's values as they are written
    is_stale: bool = False  # the release has the option, but not under this flag or in this form

    @property
    def position(self) -> int:
        return self.item.place.position


class Reading(NamedTuple):
    """A set of options, as one release reads it."""

    option_set: OptionSet
    release: Release  # without the options that this form cannot set
    source: Release
    options: tuple[Option, ...]
    values: Values  # the last value of each option, in whichever branch
    unseen: str


class Rewrite(NamedTuple):
    """A change that would end a finding. `fixes` decides whether it is safe."""

    old: tuple[Option, ...]
    new: Values
    release: Release
    reading: Reading | None = None  # None for a variable
    objection: str = ""


class Edit(NamedTuple):
    place: Place
    text: str | None  # None deletes an item, with what stands between it and its neighbour
    between: str = ""


class Diagnostic(NamedTuple):
    """A finding for one release, before it has a file and a line."""

    position: int
    severity: Severity
    kind: str
    message: str
    replacement: str | None = None
    fix: Rewrite | Edit | None = None
    also_at: tuple[int, ...] = ()  # its command, then its other options; a comment there silences
    check: str = ""  # the registry fills it in


class Finding(NamedTuple):
    file: str
    line: int
    column: int
    severity: Severity
    kind: str
    releases: tuple[str, ...]
    message: str
    replacement: str | None
    fixable: bool
    check: str = "file"  # the name of its check, unless it is about reading or writing the file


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
