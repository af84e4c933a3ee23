"""One SGLang release and what it accepts."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, overload

from packaging.version import Version

from . import catalogue, changes
from .catalogue.records import (
    OLD_PREFIX,
    AnyRecord,
    FieldRecord,
    FlagRecord,
    InspectedTables,
    TableName,
    VariableRecord,
    implied_field,
    implied_flag,
)


class Field(NamedTuple):
    """One keyword of `ServerArgs`. `default` is `...` if there is no fixed one."""

    default: Any
    type: str


class Release:
    """What one SGLang release accepts. `"name" in release` says whether it has an option.

    Attributes:
        version: A `packaging` version.
    """

    def __init__(
        self, version: Version, basis: str, inspected: InspectedTables | None = None
    ) -> None:
        self.version = version
        self.basis = basis  # the catalogued release whose rules apply
        self._label = f"SGLang {version}"
        self._inspected: Mapping[str, Any] = inspected or {}  # it overrides the catalogue
        self._fields = {
            name: Field(record.get("default", ...), record["type"])
            for name, record in self.table("fields").items()
        }

    @property
    def fields(self) -> Mapping[str, Field]:
        """The options by name, each with its `default` (`...` if it is not fixed) and `type`."""
        return MappingProxyType(self._fields)

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __repr__(self) -> str:
        return f"Release({str(self.version)!r})"

    def __str__(self) -> str:
        return self._label

    @overload
    def table(self, name: Literal["fields"]) -> Mapping[str, FieldRecord]: ...
    @overload
    def table(self, name: Literal["flags"]) -> Mapping[str, FlagRecord]: ...
    @overload
    def table(self, name: Literal["variables"]) -> Mapping[str, VariableRecord]: ...
    @overload
    def table(self, name: TableName) -> Mapping[str, AnyRecord]: ...
    def table(self, name: TableName) -> Mapping[str, AnyRecord]:
        inspected = self._inspected.get(name)
        return catalogue.snapshot(name, self.basis) if inspected is None else inspected

    def since(self, version: str) -> bool:
        return catalogue.is_at_least(self.basis, version)

    def has(self, change: changes.DatedChange) -> bool:
        has_ended = change.until is not None and self.since(change.until)
        return self.since(change.since) and not has_ended

    @cached_property
    def choices(self) -> Mapping[str, frozenset[str]]:
        """The listed values, as text, of each field that lists any."""
        listed: dict[str, set[str]] = {}
        for key in self.table("choices"):
            field, _, value = key.partition("=")
            listed.setdefault(field, set()).add(value)
        return {field: frozenset(values) for field, values in listed.items()}

    def variable(self, name: str) -> VariableRecord:
        """Empty if the release does not know the variable."""
        catalogued: VariableRecord = self.table("variables").get(name, {})
        declared: VariableRecord = self._inspected.get("declared", {}).get(name, {})
        return {**catalogued, **declared}

    @property
    def checks_variables(self) -> bool:
        """Whether a removed variable, or a value that does not parse, stops start-up."""
        return "rejected" in self.variable(OLD_PREFIX)

    def reads(self, variable: str) -> bool:
        return "read" in self.variable(variable) and not self.rejects(variable)

    def rejects(self, variable: str) -> bool:
        if variable.startswith("SGL_") and "type" in self.variable("SGLANG_" + variable[4:]):
            return self.checks_variables
        return "rejected" in self.variable(variable)

    @cached_property
    def flags_of(self) -> Mapping[str, list[str]]:
        """The working flags of each field, best first."""
        flags = self.table("flags")
        found: dict[str, list[str]] = {}
        for flag, record in flags.items():
            if record.get("use") in (None, "deprecated"):
                found.setdefault(record.get("field", implied_field(flag)), []).append(flag)
        for field, names in found.items():
            names.sort(key=lambda flag: ("use" in flags[flag], flag != implied_flag(field), flag))
        return found

    @cached_property
    def on_command_line(self) -> Release:
        """This release without the fields that no flag sets."""
        return self._with_flags(self.flags_of)

    @cached_property
    def in_config_file(self) -> Release:
        """This release without the flags and fields that a `--config` file cannot set."""
        if not self.has(changes.CONFIG_REFUSES_KEYS):
            return self.on_command_line
        by_destination = not self.has(changes.CONFIG_JUDGES_BY_FLAG)
        refused = _refused_keys(self.table("flags"), by_destination)
        usable = {n: [f for f in flags if f not in refused] for n, flags in self.flags_of.items()}
        return self._with_flags({name: flags for name, flags in usable.items() if flags})

    def _with_flags(self, flags_of: Mapping[str, list[str]]) -> Release:
        view = copy.copy(self)
        view.flags_of = flags_of
        view._fields = {name: field for name, field in self._fields.items() if name in flags_of}
        return view


def _has_own_action(flag: str, flags: Mapping[str, FlagRecord]) -> bool:
    record = flags[flag]
    negatable = flag.startswith("--no-") or f"--no-{flag[2:]}" in flags
    return "use" in record or negatable or record.get("parser") in ("lora", "none_choice")


def _refused_keys(flags: Mapping[str, FlagRecord], by_destination: bool) -> set[str]:
    """The flags that SGLang's `--config` loader does not take as keys.

    `by_destination`: up to 0.5.22 the loader judges a key by the option that bears its name.
    It then refuses an option's own key just because a deprecated alias of it exists.
    """
    special = {flag for flag in flags if _has_own_action(flag, flags)}
    if not by_destination:
        return {flag for flag in special if "nargs" in flags[flag]}
    fields = {flag: record.get("field", implied_field(flag)) for flag, record in flags.items()}
    barred = {fields[flag] for flag in special}
    switches = {fields[flag] for flag in flags.keys() - special if flags[flag].get("nargs") == 0}
    return {
        flag
        for flag in flags
        if implied_field(flag) in barred
        or (flags[flag].get("nargs") == 0 and implied_field(flag) not in switches)
    }
