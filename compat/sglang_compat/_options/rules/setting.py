"""The model behind every rule.

Each option or variable belongs to one setting. The names that a setting has had are its
spellings. A setting reads all of them into one neutral value, which belongs to no release, and
writes that value once, in the spelling of the release.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from ..._base.errors import ProblemKind
from ..._releases import Release

Values = Mapping[str, Any]
Lookup = Callable[[str], Any]
NOTHING: Values = MappingProxyType({})


is_variable: Callable[[str], bool] = str.isupper


class RefusedError(Exception):
    """Raised by a rule. The translator turns it into a `Problem`."""

    def __init__(self, kind: ProblemKind, names: Iterable[str], reason: str = "") -> None:
        super().__init__(reason)
        self.kind, self.names, self.reason = kind, tuple(sorted(names)), reason


class Context(NamedTuple):
    release: Release
    source: Release  # the release whose meaning the input has
    options: Values | None  # None if only variables are being translated
    env: Values | None  # None if variables cannot be written
    set_elsewhere: Values = NOTHING  # variables that bear on options, and are not translated

    def option(self, name: str, default: object = None) -> Any:
        value = self.options.get(name) if self.options else None
        return default if value is None else value

    def is_on(self, variable: str) -> bool:
        value = (self.env or NOTHING).get(variable, self.set_elsewhere.get(variable))
        return str(value).lower() in ("1", "true", "yes", "y", "on")

    def value_of(self, setting: ValueSetting) -> Any:
        """Another setting's neutral value. That setting reports its own problems."""
        given = {}
        for name in setting.names:
            inputs = self.env if is_variable(name) else self.options
            if inputs and name in inputs:
                given[name] = inputs[name]
        try:
            return setting.read(given, self)
        except RefusedError:
            return None

    def backwards(self) -> Context:
        """For translating a value of the release into the source's terms."""
        return Context(release=self.source, source=self.release, options=None, env=None)

    def as_release(self) -> Context:
        """For reading values as the release itself means them."""
        return self if self.source is self.release else self._replace(source=self.release)


class Replacement(NamedTuple):
    """What replaces a setting's inputs."""

    values: Values
    reason: str = ""
    exact: bool = True
    # Options that the source release implied and this one needs to have set.
    needs: Values = NOTHING
    pinned: bool = False  # it sets a default of the source release, which the input left out


class Setting:
    names: tuple[str, ...] = ()
    summary = ""  # for `explain` and the rules page
    former_values: tuple[str, ...] = ()  # choices that were removed, and that this rule handles
    absorbs: tuple[Setting, ...] = ()  # settings that this one translates too, when it is given

    def translate(self, given: Values, context: Context) -> Replacement:
        raise NotImplementedError

    def effective(self, name: str, lookup: Lookup, context: Context) -> object:
        """The value of `name`, given the resolved fields of the release."""
        if name not in context.release:
            raise RefusedError("unsupported", [name])
        return lookup(name)

    def options_read(self, name: str, value: object, release: Release) -> tuple[str, ...]:
        """Options of other settings, without whose values `release` cannot translate this input."""
        return ()

    def for_source(self, name: str, value: object, context: Context) -> object:
        """An effective value of the release, as `context.source` would hold it in `name`."""
        return value

    def change_of_meaning(self, old: Release, new: Release) -> str | None:
        """What the setting, given or left out, means on `new` that it did not on `old`."""
        return None

    def default_on(self, release: Release) -> Values:
        """The setting's default in `release`, where it can be compared between spellings."""
        return NOTHING


class ValueSetting(Setting):
    def read(self, given: Values, context: Context) -> object:
        """The neutral value, as `context.source` means it."""
        raise NotImplementedError

    def write(self, value: Any, given: Values, context: Context) -> Replacement:
        raise NotImplementedError

    def accepts(self, name: str, given: Values, context: Context) -> bool:
        """Whether the release takes this one input as it is."""
        field = context.release.fields.get(name)
        return field is not None and (given[name] is not None or field.default is None)

    def translate(self, given: Values, context: Context) -> Replacement:
        value = self.read(given, context)
        own = context.as_release()
        accepted = [name for name in sorted(given) if self.accepts(name, given, context)]
        if len(accepted) == len(given) and (own is context or self._means(given, value, own)):
            return Replacement(given)
        written = self.write(value, given, context)
        not_written = [name for name in accepted if name not in written.values]
        if not not_written:
            return written
        # Inputs that the release takes stay, as long as they leave the meaning as it is.
        values = dict(written.values)
        meaning = self.read(values, own)
        for name in not_written:
            if self._means({**values, name: given[name]}, meaning, own):
                values[name] = given[name]
        return written._replace(values=values)

    def _means(self, values: Values, meaning: object, context: Context) -> bool:
        try:
            return bool(self.read(values, context) == meaning)
        except RefusedError:
            return False


def equivalent_on(release: Release) -> str:
    """The reason for a change that only uses another name or form."""
    return f"this is the equivalent on {release}"


def agreed(claims: Values, reason: str = "") -> Any:
    """The one value that all claims share, or None if there are none."""
    given = {name: value for name, value in claims.items() if value is not None}
    if len(given) < 2:
        return next(iter(given.values()), None)
    values = [list(value) if isinstance(value, tuple) else value for value in given.values()]
    if any(value != values[0] for value in values[1:]):
        raise RefusedError("conflict", given, reason)
    return given[min(given)]
