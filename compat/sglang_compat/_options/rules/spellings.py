"""The ways in which one name can hold a single value."""

from __future__ import annotations

import copy
from typing import Any

from ..._releases import Release, catalogue
from .setting import NOTHING, Values, is_variable

CANNOT: object = object()  # what `write` returns for a value that the name cannot hold


class Spelling:
    """A name that holds the neutral value as it is.

    `until`: the first release that still mentions the name but no longer obeys it.
    `inexact`: why moving a value to or from this name only approximates it.
    """

    weak = False  # whether another spelling may refine what this one says

    def __init__(self, name: str, *, until: str = "", inexact: str = "") -> None:
        self.name, self.until, self.inexact = name, until, inexact
        self.siblings: tuple[str, ...] = ()  # the setting's other names, which share its values

    def read(self, raw: object) -> object:
        """The neutral value, or None for "not set"."""
        return raw

    def write(self, value: object, release: Release) -> object:
        """The raw value, or CANNOT."""
        return value if self.takes(value, release) else CANNOT

    def takes(self, raw: object, release: Release) -> bool:
        return listed(self.name, raw, release, self.siblings)

    def express(self, value: object) -> object:
        """What this name would hold for a neutral value, whatever the release."""
        return value

    def works_on(self, release: Release) -> bool:
        if self.until and release.since(self.until):
            return False
        if not is_variable(self.name):
            return self.name in release
        # Where some code reads SGL_X, only that name reaches all of the code.
        old = self.name.replace("SGLANG_", "SGL_", 1)
        return release.reads(self.name) and (old == self.name or not release.reads(old))

    def variable_type(self) -> str | None:
        """None where the catalogue's declarations tell."""
        return None

    def with_old_prefix(self) -> Spelling:
        twin = copy.copy(self)
        twin.name = self.name.replace("SGLANG_", "SGL_", 1)
        return twin


def listed(field: str, raw: object, release: Release, siblings: tuple[str, ...] = ()) -> bool:
    """False for a value that other releases list and this one does not."""
    choices = release.choices.get(field)
    if choices is None or (type(raw) is str and raw in choices):
        return True
    known = catalogue.table("choices")
    items = map(str, raw if isinstance(raw, (list, tuple)) else [raw])
    lacking = [item for item in items if item not in choices]
    return not any(f"{name}={item}" in known for item in lacking for name in (field, *siblings))


class Choice(Spelling):
    """A name some of whose values were renamed or removed.

    `renamed` maps old values to new ones, both ways; `merged` does so forwards only.
    `approximate` lists the old values whose successor is only the nearest thing.
    `removed` gives the reason for each value that has none.
    `broken` gives the first release that lists a value but no longer obeys it.
    """

    def __init__(
        self,
        name: str,
        renamed: Values = NOTHING,
        *,
        merged: Values = NOTHING,
        approximate: tuple[str, ...] = (),
        removed: Values = NOTHING,
        broken: Values = NOTHING,
        choices_of: str = "",
    ) -> None:
        super().__init__(name)
        self.renamed, self.approximate, self.removed = renamed, approximate, removed
        self.successors = {**renamed, **merged}
        self.broken, self.choices_of = broken, choices_of or name

    def read(self, raw: object) -> object:
        return self.successors.get(raw, raw) if isinstance(raw, str) else raw

    def write(self, value: object, release: Release) -> object:
        old = [old for old, new in self.renamed.items() if new == value]
        choices = release.choices.get(self.choices_of, ())
        usable = [raw for raw in (value, *old) if self.takes(raw, release)]
        if not usable:
            return CANNOT
        return next((raw for raw in usable if raw in choices), usable[0])

    def takes(self, raw: object, release: Release) -> bool:
        if not isinstance(raw, str):
            return True
        if raw in self.broken and release.since(self.broken[raw]):
            return False
        choices = release.choices.get(self.choices_of)
        if choices and (raw in self.renamed or raw in self.renamed.values()):
            return raw in choices
        return listed(self.choices_of, raw, release, self.siblings)


class Inverted(Spelling):
    def read(self, raw: object) -> object:
        return None if raw is None else not raw

    def write(self, value: object, release: Release) -> object:
        return not value

    def express(self, value: object) -> object:
        return not value

    def variable_type(self) -> str:
        return "bool"


class Switch(Spelling):
    """A boolean that selects the value `on`. Unless `off` is given, False selects nothing.

    `also`: other values that True is written for.
    """

    def __init__(
        self,
        name: str,
        on: object,
        *,
        off: object = None,
        also: tuple[object, ...] = (),
        weak: bool = False,
        inexact: str = "",
    ) -> None:
        super().__init__(name, inexact=inexact)
        self.on, self.off, self.also, self.weak = on, off, also, weak

    def read(self, raw: object) -> object:
        if raw is None:
            return None
        return self.on if raw else self.off

    def write(self, value: object, release: Release) -> object:
        if value == self.on or value in self.also:
            return True
        return False if value == self.off else CANNOT

    def express(self, value: object) -> Any:
        return value == self.on or value in self.also or (self.weak and value is not None)

    def variable_type(self) -> str:
        return "bool"


class Milliseconds(Spelling):
    """Whole milliseconds, for a value in seconds. Zero or less means "off" in both units."""

    def read(self, raw: Any) -> object:
        return raw / 1000 if raw and raw > 0 else raw

    def write(self, value: Any, release: Release) -> object:
        if value <= 0:
            return -1 if value else 0
        whole = round(min(value, 1e15) * 1000)
        return whole if whole / 1000 == value else CANNOT

    def variable_type(self) -> str:
        return "float"


class Prefixed(Spelling):
    """Names a value without the prefix that the neutral value has."""

    def __init__(self, name: str, prefix: str, values: tuple[str, ...], *, until: str) -> None:
        super().__init__(name, until=until)
        self.prefix, self.values = prefix, values

    def read(self, raw: Any) -> object:
        return self.prefix + raw.removeprefix(self.prefix) if raw else None

    def write(self, value: Any, release: Release) -> object:
        bare = value.removeprefix(self.prefix)
        return bare if bare != value and bare in self.values else CANNOT


class Digit(Spelling):
    """A boolean variable that is handed on verbatim to code that knows only 1 and 0."""

    def variable_type(self) -> str:
        return "bool"
