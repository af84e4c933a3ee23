"""What the readers find in a file, and what the check makes of it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from .._errors import Problem
from .._releases.catalogue.records import implied_field

if TYPE_CHECKING:
    from .._releases import Release
    from .._translation.argv_in import FlagReader
    from .styles import Style

Severity = Literal["error", "warning", "note"]


class Span(NamedTuple):
    """Character offsets in the decoded file."""

    start: int
    end: int


@dataclass(frozen=True, eq=False)
class Unknown:
    """A value that only running the code would tell."""

    source: str

    def __repr__(self) -> str:
        return self.source


@dataclass
class Entry:
    """One option or variable, where it is written."""

    name: str
    value: Any
    span: Span
    name_span: Span
    value_span: Span | None
    style: Style
    removal: Span | None  # what to cut to delete it, or None if that is not safe
    held: str = ""  # why it must not be edited at all
    typed: str = ""  # the flag or key as written
    words: tuple[str, ...] = ()  # a flag's values as written
    stale: bool = False  # the release has the option, but not under this flag or in this syntax


class Edit(NamedTuple):
    span: Span
    text: str | None  # None deletes the item, with its separator
    commas: str = ""  # "optional" or "strict" where items are separated by commas


class Remark(NamedTuple):
    """A finding, before it has a file and a line."""

    position: int
    severity: Severity
    kind: str
    message: str
    replacement: str | None = None
    edits: tuple[Edit, ...] = ()
    also_at: tuple[int, ...] = ()  # other places where a comment silences it
    about: str = ""  # the option, where passthrough may excuse it


class Reading(NamedTuple):
    entries: list[Entry]
    remarks: list[Remark]
    complete: bool  # whether nothing else can reach SGLang beside these entries


@dataclass
class Site:
    """Options that reach SGLang together."""

    start: int
    entries: list[Entry] = field(default_factory=list)
    unknown: list[Remark] = field(default_factory=list)
    complete: bool = True

    def view(self, release: Release) -> Release:
        """The release, less what this kind of site cannot state."""
        return release

    def read(self, reader: FlagReader) -> Reading:
        return Reading(self.entries, self.unknown, self.complete and not self.unknown)


class Import(NamedTuple):
    module: str
    name: str  # empty for `import module`
    position: int
    guarded: bool
    statement: int
    module_span: Span | None  # set where the statement imports this name alone


@dataclass
class Found:
    sites: list[Site] = field(default_factory=list)
    variables: list[list[Entry]] = field(default_factory=list)  # by script or code block
    imports: list[Import] = field(default_factory=list)
    remarks: list[Remark] = field(default_factory=list)
    configs: list[str] = field(default_factory=list)  # the files that `--config` names

    def add_variables(self, entries: Iterable[Entry]) -> None:
        listed = list(entries)
        self.variables += [listed] if listed else []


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


def refused_flag(position: int, problem: Problem) -> Remark:
    about = implied_field(problem.names[0])
    return Remark(position, "error", problem.kind, problem.message, about=about)


def unknowable(position: int, what: str) -> Remark:
    return Remark(
        position, "note", "dynamic", f"{what} cannot be known statically, so is unchecked"
    )
