"""What the checks make of the facts, and the comments that silence it."""

from __future__ import annotations

import re
from bisect import bisect_right
from itertools import accumulate, product
from typing import Literal, NamedTuple

from .._options.rules import Values
from .._releases import Release
from .branches import Branch
from .facts import Item, OptionSet
from .snippets import Place

Severity = Literal["error", "warning", "note"]
NOT_CHECKED = "not-checked"
_SILENCER = re.compile(r"(?:#|<!--)[ \t]*sglang-compat:[ \t]*ignore(?:\[([\w, -]*)\])?")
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
    text: str
    between: str = ""  # for a deleted item, what goes with it; as in `Syntax`


class Splice(NamedTuple):
    """An edit, in the positions of the file."""

    start: int
    end: int
    text: str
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
    branch: Branch = ()  # if it is not that of the fact that was checked
    raises: str = ""  # the exception, which an `except` around it may catch
    # The rest is not for a check to give.
    check: str = ""
    release: str = ""
    is_ignored: bool = False
    splices: tuple[Splice, ...] = ()
    objection: str = ""  # why it has a fix, and no splices


def not_checked(position: int, reason: str) -> Diagnostic:
    """The summary counts these by `reason`, which is the end of "3 ..."."""
    return Diagnostic(position, "note", NOT_CHECKED, reason)


class Finding(NamedTuple):
    file: str
    line: int
    column: int
    severity: Severity
    kind: str
    message: str
    releases: tuple[str, ...] = ()
    replacement: str | None = None
    fixable: bool = False
    check: str = "file"  # the name of its check, unless it is about reading or writing the file


class Lines:
    def __init__(self, text: str) -> None:
        # As bytes, since text is also split at form feeds and their like.
        lines = f"{text} ".encode("ascii", "replace").splitlines(keepends=True)
        self._starts = [0, *accumulate(map(len, lines))]
        self._marked: set[tuple[int, str]] = set()  # a line, and a check or else ""
        self._below_a_mark: set[tuple[int, str]] = set()
        for mark in _SILENCER.finditer(text) if "sglang-compat" in text else ():
            line, checks = self.line_of(mark.start()), (mark[1] or "").split(",")
            self._marked.update((line, check.strip()) for check in checks)
            if _INDENT.fullmatch(text, self._starts[line - 1], mark.start()):
                self._below_a_mark.update((line + 1, check.strip()) for check in checks)

    def line_of(self, position: int) -> int:
        return bisect_right(self._starts, position)

    def column_of(self, position: int) -> int:
        return position - self._starts[self.line_of(position) - 1] + 1

    def is_silenced(self, diagnostic: Diagnostic) -> bool:
        command, *options = map(self.line_of, diagnostic.also_at or (diagnostic.position,))
        checks = ("", diagnostic.check)
        own = set(product((self.line_of(diagnostic.position), *options), checks))
        below = own.union(product([command], checks))
        return not (own.isdisjoint(self._marked) and below.isdisjoint(self._below_a_mark))
