"""A setting that is one value under one or more spellings: most rules are this."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..._releases import Release, catalogue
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
    """Spellings come newest first, and the first that can hold the value is written.

    `unset`: values that give way to any other spelling's.
    `built_in`: values that describe how a release without the setting behaves.
    `no_op`: no value matters on such a release.
    `summary`: why, or what to do instead.
    """

    def __init__(
        self,
        *spellings: str | Spelling,
        unset: tuple[object, ...] = ("auto",),
        built_in: tuple[object, ...] = (),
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
        self.unset, self.built_in, self.no_op, self.summary = unset, built_in, no_op, summary

    def translate(self, given: Values, context: Context) -> Replacement:
        # The usual case: one option, which cannot conflict and means the same on every release.
        if len(given) == 1:
            (name,) = given
            if not is_variable(name) and self.accepts(name, given, context):
                return Replacement(given)
        return super().translate(given, context)

    def read(self, given: Values, context: Context) -> object:
        if len(given) == 1:
            (name,) = given
            return self.spellings[name].read(self._raw(name, given))
        claims = {name: self.spellings[name].read(self._raw(name, given)) for name in given}
        weak = [n for n, value in claims.items() if self.spellings[n].weak or value in self.unset]
        firm = agreed({name: value for name, value in claims.items() if name not in weak})
        if firm is not None:
            return firm
        for name in self.names:
            if name in weak and claims[name] is not None:
                return claims[name]
        return None

    def accepts(self, name: str, given: Values, context: Context) -> bool:
        spelling, release, raw = self.spellings[name], context.release, given[name]
        if not spelling.works_on(release):
            return False
        if is_variable(name):
            return self.variable_type(name) != "bool" or text.understands(release, name, raw)
        return _takes_none(name, release) if raw is None else spelling.takes(raw, release)

    def write(self, value: object, given: Values, context: Context) -> Replacement:
        release = context.release
        if value is None and self._is_empty_but_on_by_default(given):
            reason = (
                f"it is empty, so the default of {release} is used, but older releases read "
                "an empty value as 0; set it to 1 or 0"
            )
            return Replacement(NOTHING, reason, exact=False)
        if value is None:
            return Replacement(NOTHING, f"this value means unset, so it is omitted for {release}")
        variables = []  # those that could hold the value, if variables could be written
        for spelling, raw in self._usable_spellings(value, given, release):
            if is_variable(spelling.name):
                if context.env is None:
                    variables.append((spelling.name, raw))
                    continue
                raw = self._text(spelling, raw, given)
            return self._replacement(given, spelling, raw=raw, value=value, release=release)
        if not variables:
            return self.drop_or_refuse(value, given, context)
        variable, raw = variables[0]
        if release.variable(variable).get("default", False) == raw:
            return Replacement(NOTHING, f"it is the default of {release}")
        raise needs_variable(given, variable)

    def drop_or_refuse(self, value: object, given: Values, context: Context) -> Replacement:
        """No spelling of the release holds the value: drop it if that is harmless, else refuse."""
        release = context.release
        if self.no_op:
            return Replacement(NOTHING, self.summary)
        if value in self.built_in or (value is False and self._predates(release)):
            return Replacement(NOTHING, f"{release} already behaves like this")
        names_set = [n for n in given if self.spellings[n].read(self._raw(n, given)) is not None]
        # Where 'auto' never was the default, it turns a feature on.
        left_to_sglang = value == "auto" and any(_is_a_default(n, value) for n in self.names)
        if left_to_sglang and any(name in release for name in self.names):
            return Replacement(NOTHING, f"{release} has no 'auto', so its default is used")
        if all(n not in release and _is_a_default(n, self._raw(n, given)) for n in names_set):
            return Replacement(NOTHING, f"{release} lacks it, and the value is its default")
        raise RefusedError("unsupported", names_set, self._why_unsupported(value))

    def _is_empty_but_on_by_default(self, given: Values) -> bool:
        variables = [name for name in self.names if is_variable(name)]
        if not any(given.get(name) == "" for name in variables):
            return False
        records = [record for name in variables for record in catalogue.history("variables", name)]
        return any(record.get("default") is True for record in records)

    def _why_unsupported(self, value: Any) -> str:
        for spelling in self.spellings.values():
            if isinstance(spelling, Choice) and value in spelling.removed:
                return str(spelling.removed[value])
        return self.summary

    def effective(self, name: str, lookup: Lookup, context: Context) -> object:
        release, env = context.release, context.env or NOTHING
        current = [
            spelling.read(self._current_raw(spelling.name, lookup, env, release))
            for spelling in self.spellings.values()
            if spelling.works_on(release)
        ]
        if name in release and type(self.spellings[name]) in (Spelling, Choice):
            return lookup(name)
        if not current and not self.built_in:
            raise RefusedError("unsupported", [name], self.summary)
        values = [value for value in current or self.built_in if value is not None]
        return self.spellings[name].express(values[0] if values else None)

    def for_source(self, name: str, value: object, context: Context) -> object:
        try:
            return self.translate({name: value}, context.backwards()).values.get(name, value)
        except RefusedError:
            return value  # such as a backend that the source does not know

    def default_on(self, release: Release) -> Values:
        for name, spelling in self.spellings.items():
            if name in release and release.fields[name].default is not ...:
                return {name: spelling.read(release.fields[name].default)}
        return NOTHING

    def variable_type(self, name: str) -> str:
        plain = [n for n, spelling in self.spellings.items() if spelling.variable_type() is None]
        return self.spellings[name].variable_type() or text.declared_type(name, *plain)

    def _current_raw(self, name: str, lookup: Lookup, env: Values, release: Release) -> object:
        if not is_variable(name):
            return lookup(name)
        return self._raw(name, env) if name in env else release.variable(name).get("default")

    def _raw(self, name: str, given: Values) -> object:
        if is_variable(name):
            return text.parse(name, given[name], self.variable_type(name))
        return given[name]

    def _usable_spellings(
        self, value: object, given: Values, release: Release
    ) -> Iterator[tuple[Spelling, object]]:
        # A variable stays a variable where it can, so that it reaches code that builds no options.
        names = list(self.names)
        if all(map(is_variable, given)):
            names.sort(key=is_variable, reverse=True)
        for name in names:
            spelling = self.spellings[name]
            raw = spelling.write(value, release) if spelling.works_on(release) else CANNOT
            if raw is not CANNOT:
                yield spelling, raw

    def _text(self, spelling: Spelling, raw: object, given: Values) -> str:
        same = (given[n] for n in sorted(given) if is_variable(n) and self._raw(n, given) == raw)
        original = None if isinstance(spelling, Digit) else next(same, None)
        return text.spell(raw, self.variable_type(spelling.name), original)

    def _replacement(
        self, given: Values, spelling: Spelling, *, raw: object, value: object, release: Release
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
        variables = [name for name in self.names if is_variable(name)]
        first_readers = [readers[0] for readers in map(catalogue.readers, variables) if readers]
        return bool(variables) and not any(map(release.since, first_readers))


def needs_variable(given: Values, variable: str) -> RefusedError:
    reason = f"on that release it is set by {variable}, so pass env= or set that yourself"
    return RefusedError("unsupported", [name for name in given if given[name] is not None], reason)


def _takes_none(name: str, release: Release) -> bool:
    field = release.fields[name]
    if field.default is None or name == "model_path":
        return True
    # A release reads None as "not set" only if that is its default.
    return "None" in field.type and not _is_a_default(name, None)


def _is_a_default(name: str, raw: object) -> bool:
    records = catalogue.history("variables" if is_variable(name) else "fields", name)
    defaults = [record["default"] for record in records if "default" in record]
    if is_variable(name):
        # Set by hand, it is an opt-in even if a later release made it the default.
        defaults = defaults[:1]
    return (list(raw) if isinstance(raw, tuple) else raw) in defaults
