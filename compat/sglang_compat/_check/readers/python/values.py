"""What the reader knows about the value of an expression, and about each name."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from ...branches import AllOf, Branch, Not, Test, any_of, is_within, mentions_sglang
from ...facts import Holder, Source
from ..fragments import Fragment, Gap

_MAX_SOURCES = 8


class Imported(NamedTuple):
    """A module, or something in one."""

    sources: tuple[Source, ...]
    on_instance: bool = False  # a member of an object of the class
    is_subclass: bool = False  # the program's own class, with the constructor of this one

    @property
    def path(self) -> str:
        return self.sources[0].path

    @property
    def is_sglangs(self) -> bool:
        return self.path == "sglang" or self.path.startswith("sglang.")

    def member(self, name: str) -> Imported:
        return Imported(tuple(Source(f"{path}.{name}", branch) for path, branch in self.sources))


class Instance(NamedTuple):
    """An object of one of SGLang's classes, or what one of its functions returns."""

    of: Imported


class ServerArgs(NamedTuple):
    holder: Holder


class InstalledVersion(NamedTuple):
    form: Literal["text", "parsed", "release", "other"]  # release: this library's `Release`


class Condition(NamedTuple):
    test: Test


class Marker(NamedTuple):
    name: str


OPTION_NAMES = Marker("the names of the fields of ServerArgs")
NOT_SGLANGS = Marker("a value that is known to be something else")
Value: TypeAlias = (
    Imported | Instance | ServerArgs | InstalledVersion | Condition | Marker | Fragment | None
)


class _Binding(NamedTuple):
    value: Value
    branch: Branch


class Scope:
    def __init__(self, parent: Scope | None, *, runs_later: bool = False) -> None:
        self._parent, self._runs_later = parent, runs_later
        self._fragments: dict[str, list[Fragment]] = {}  # all that each name has been bound to
        self._bindings: dict[str, _Binding] = {}
        self.knows_a_name = False

    def owner_of(self, name: str) -> Scope | None:
        scope: Scope | None = self
        while scope is not None and name not in scope._bindings:
            scope = scope._parent
        return scope

    def get(self, name: str) -> Value:
        owner = self.owner_of(name)
        if owner is None:
            return None
        if self._is_in_a_function_of(owner):
            for fragment in owner._fragments.pop(name, ()):
                fragment.add(Gap(f"a function uses {name}, which may have changed by then"))
                # Other modules may import it, and look its keys up.
                fragment.is_used_by_other_code |= fragment.is_dict and owner._parent is None
        return owner._bindings[name].value

    def _is_in_a_function_of(self, owner: Scope) -> bool:
        if self is owner or self._parent is None:
            return False
        return self._runs_later or self._parent._is_in_a_function_of(owner)

    def known_names(self) -> list[str]:
        return [n for n, bound in self._bindings.items() if _is_known(bound.value)]

    def bind(self, name: str, value: Value, branch: Branch) -> None:
        """In a branch that may not run, the name may keep its earlier value."""
        earlier = self._bindings.get(name)
        if isinstance(value, Fragment):
            self._fragments.setdefault(name, []).append(value)
        if earlier is not None and not is_within(earlier.branch, branch):
            value = _either(earlier.value, value, branch)
        self._bindings[name] = _Binding(value, branch)
        self.knows_a_name |= _is_known(value)


def _is_known(value: Value) -> bool:
    return value is not None and value is not NOT_SGLANGS and not isinstance(value, Condition)


def _either(earlier: Value, later: Value, branch: Branch) -> Value:
    test = branch[-1].test
    if isinstance(earlier, Imported) and isinstance(later, Imported):
        ours = [
            source for value in (earlier, later) if value.is_sglangs for source in value.sources
        ]
        return Imported(tuple(ours[:_MAX_SOURCES])) if ours else later
    if isinstance(earlier, Imported) and mentions_sglang(test):
        return earlier  # the fallback for a release that lacks it
    if isinstance(earlier, Condition) and isinstance(later, Condition):
        return Condition(any_of(AllOf((test, later.test)), AllOf((Not(test), earlier.test))))
    if isinstance(later, Fragment):
        later.add(Gap(f"{later.name or 'it'} depends on the branch that runs"))
    if isinstance(earlier, Fragment):
        earlier.add(Gap(f"{earlier.name or 'it'} depends on the branch that runs"))
        if not isinstance(later, Fragment):
            return earlier
        if later.is_dict == earlier.is_dict:
            later.parts = [(part, branch) for part, _ in later.parts]
            later.add(earlier)
    return later if type(earlier) is type(later) or earlier in (None, NOT_SGLANGS) else None
