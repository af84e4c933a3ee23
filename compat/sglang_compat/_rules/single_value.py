"""A setting that is one value under one or more spellings: most rules are this."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._releases import Release, catalogue
from . import text
from .setting import (
    NOTHING,
    Context,
    Lookup,
    RefusedError,
    Replacement,
    Values,
    ValueSetting,
    agreed,
    equivalent_on,
    is_variable,
)
from .spellings import CANNOT, Choice, Digit, Spelling


class SingleValue(ValueSetting):
    """Spellings come newest first, and the first that can state the value is written.

    `unset`: values that give way to any other spelling's.
    `already`: values that ask for what a release without the setting does anyway.
    `no_op`: no value matters on such a release.
    `summary`: why, or what to do instead.
    """

    def __init__(
        self,
        *spellings: str | Spelling,
        unset: tuple[Any, ...] = ("auto",),
        already: tuple[Any, ...] = (),
        no_op: bool = False,
        summary: str = "",
    ) -> None:
        self.spellings: dict[str, Spelling] = {}
        for given in spellings:
            spelling = Spelling(given) if isinstance(given, str) else given
            self.spellings[spelling.name] = spelling
            if spelling.name.startswith("SGLANG_"):
                twin = spelling.with_old_prefix()
                self.spellings[twin.name] = twin
        self.names = tuple(self.spellings)
        for spelling in self.spellings.values():
            spelling.siblings = self.names
        self.unset, self.already, self.no_op, self.summary = unset, already, no_op, summary

    def translate(self, given: Values, context: Context) -> Replacement:
        name = next(iter(given)) if len(given) == 1 else ""
        # The usual case: one option, which cannot conflict and means the same on every release.
        if name and not is_variable(name) and self.accepts(name, given, context):
            return Replacement(given)
        return super().translate(given, context)

    def read(self, given: Values, context: Context) -> Any:
        if len(given) == 1:
            (name,) = given
            return self.spellings[name].read(self._raw(name, given))
        claims = {name: self.spellings[name].read(self._raw(name, given)) for name in given}
        weak = [n for n, value in claims.items() if self.spellings[n].weak or value in self.unset]
        firm = agreed({name: value for name, value in claims.items() if name not in weak})
        if firm is not None:
            return firm
        return next((claims[n] for n in self.names if n in weak and claims[n] is not None), None)

    def accepts(self, name: str, given: Values, context: Context) -> bool:
        spelling, release, raw = self.spellings[name], context.release, given[name]
        if not spelling.works_on(release):
            return False
        if is_variable(name):
            return self.variable_type(name) != "bool" or text.understands(release, name, raw)
        return _takes_none(name, release) if raw is None else spelling.takes(raw, release)

    def write(self, value: Any, given: Values, context: Context) -> Replacement:
        release = context.release
        if value is None:
            return Replacement(NOTHING, f"this value means unset, so it is omitted for {release}")
        blocked = None
        for spelling, raw in self._ways_to_state(value, given, release):
            if not is_variable(spelling.name):
                return self._moved(given, spelling, raw, value, release)
            if context.env is not None:
                raw = self._text(spelling, raw, given)
                return self._moved(given, spelling, raw, value, release)
            blocked = blocked or (spelling.name, raw)
        if blocked:
            if release.variable(blocked[0]).get("default", False) == blocked[1]:
                return Replacement(NOTHING, f"it is the default of {release}")
            raise needs_variable(given, blocked[0])
        return self.unstatable(value, given, context)

    def unstatable(self, value: Any, given: Values, context: Context) -> Replacement:
        """No spelling of the release holds the value: drop it if that is harmless, else refuse."""
        release = context.release
        if self.no_op:
            return Replacement(NOTHING, self.summary)
        if value in self.already or (value is False and self._predates(release)):
            return Replacement(NOTHING, f"{release} already behaves like this")
        stated = [n for n in given if self.spellings[n].read(self._raw(n, given)) is not None]
        # Where 'auto' never was the default, it turns a feature on.
        left_to_sglang = value == "auto" and any(_is_a_default(n, value) for n in self.names)
        if left_to_sglang and any(name in release for name in self.names):
            return Replacement(NOTHING, f"{release} has no 'auto', so its default is used")
        if all(n not in release and _is_a_default(n, self._raw(n, given)) for n in stated):
            return Replacement(NOTHING, f"{release} lacks it, and the value is its default")
        removed = (s.removed.get(value) for s in self.spellings.values() if isinstance(s, Choice))
        raise RefusedError("unsupported", stated, next(filter(None, removed), self.summary))

    def effective(self, name: str, lookup: Lookup, context: Context) -> Any:
        release, env = context.release, context.env or NOTHING
        held = [
            spelling.read(self._held(spelling.name, lookup, env, release))
            for spelling in self.spellings.values()
            if spelling.works_on(release)
        ]
        if name in release and type(self.spellings[name]) in (Spelling, Choice):
            return lookup(name)
        if not held and not self.already:
            raise RefusedError("unsupported", [name], self.summary)
        stated = [value for value in held or self.already if value is not None]
        return self.spellings[name].express(stated[0] if stated else None)

    def for_source(self, name: str, value: Any, context: Context) -> Any:
        try:
            return self.translate({name: value}, context.backwards()).values.get(name, value)
        except RefusedError:
            return value  # such as a backend that the source does not know

    def omitted(self, release: Release) -> Values:
        for name, spelling in self.spellings.items():
            if name in release and release.fields[name].default is not ...:
                return {name: spelling.read(release.fields[name].default)}
        return NOTHING

    def variable_type(self, name: str) -> str:
        plain = [n for n, spelling in self.spellings.items() if spelling.variable_type() is None]
        return self.spellings[name].variable_type() or text.declared_type(name, *plain)

    def _held(self, name: str, lookup: Lookup, env: Values, release: Release) -> Any:
        if not is_variable(name):
            return lookup(name)
        return self._raw(name, env) if name in env else release.variable(name).get("default")

    def _raw(self, name: str, given: Values) -> Any:
        if is_variable(name):
            return text.parse(name, given[name], self.variable_type(name))
        return given[name]

    def _ways_to_state(
        self, value: Any, given: Values, release: Release
    ) -> Iterator[tuple[Spelling, Any]]:
        # A variable stays a variable where it can, so that it reaches code that builds no options.
        variables_first = all(map(is_variable, given))
        for name in sorted(self.names, key=lambda n: variables_first and not is_variable(n)):
            spelling = self.spellings[name]
            raw = spelling.write(value, release) if spelling.works_on(release) else CANNOT
            if raw is not CANNOT:
                yield spelling, raw

    def _text(self, spelling: Spelling, raw: Any, given: Values) -> str:
        same = (given[n] for n in sorted(given) if is_variable(n) and self._raw(n, given) == raw)
        original = None if isinstance(spelling, Digit) else next(same, None)
        return text.spell(raw, self.variable_type(spelling.name), original)

    def _moved(
        self, given: Values, spelling: Spelling, raw: Any, value: Any, release: Release
    ) -> Replacement:
        name = spelling.name
        doubts = []
        if value and name not in given:
            doubts = [self.spellings[n].inexact for n in (*sorted(given), name)]
        approximate = spelling.approximate if isinstance(spelling, Choice) else ()
        if given.get(name) != raw and (given.get(name) in approximate or raw in approximate):
            doubts.append(f"this is the closest value that {release} has")
        doubt = next(filter(None, doubts), "")
        return Replacement({name: raw}, doubt or equivalent_on(release), exact=not doubt)

    def _predates(self, release: Release) -> bool:
        """Whether the release is older than every reader of this setting's variables."""
        first = [next(iter(catalogue.readers(n)), None) for n in self.names if is_variable(n)]
        return bool(first) and not any(release.since(version) for version in first if version)


def needs_variable(given: Values, variable: str) -> RefusedError:
    reason = f"on that release it is set by {variable}, so pass env= or set that yourself"
    return RefusedError("unsupported", [name for name in given if given[name] is not None], reason)


def _takes_none(name: str, release: Release) -> bool:
    field = release.fields[name]
    if field.default is None or name == "model_path":
        return True
    # A release reads None as "not set" only if that is its default.
    return "None" in field.type and not _is_a_default(name, None)


def _is_a_default(name: str, raw: Any) -> bool:
    records = catalogue.history("variables" if is_variable(name) else "fields", name)
    if is_variable(name):
        # Set by hand, it is an opt-in even if a later release made it the default.
        records = [record for record in records if "default" in record][:1]
    value = list(raw) if isinstance(raw, tuple) else raw
    return any("default" in record and record["default"] == value for record in records)
