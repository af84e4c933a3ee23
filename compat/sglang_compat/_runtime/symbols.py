"""Imports an object of the installed SGLang by the path that it has in any release.

`symbol` is for programs. The library itself uses `sglang`, `optional`, `imported` and `home_of`.
"""

from __future__ import annotations

import importlib
import sys
from types import MemberDescriptorType, ModuleType
from typing import Any

from .._base.errors import CompatError, refusal
from .._releases import Release, ReleaseLike, catalogue, get_release, named_release
from .._releases.symbols import (
    RETIRED,
    SUCCESSORS,
    Meaning,
    Place,
    are_rivals,
    lookup,
    meanings,
    whereabouts,
)

_MISSING: Any = object()
_SRT = "sglang.srt"


def symbol(path: str, *, written_for: ReleaseLike | None = None) -> Any:
    """Returns an object of the installed SGLang, by its path in any release.

    A path names a module, a name in a module, or a member of a class. `sglang.Engine` gives the
    class itself, not SGLang's lazy proxy. A name that only your fork has works too. Arguments and
    results are not adapted. If a module fails to import, you get that import's own error.

    Raises:
        UnsupportedError: The release lacks the object, or the object always raises when it is
            called. Or the path means different objects in different releases, and you must choose
            one with `written_for`.
    """
    _check_path(path)
    release = get_release()
    found = _meanings(path, written_for)
    _refuse_retired(path, whereabouts(found).get(release.basis), release)
    value = _from_table(path, found, release)
    if value is _MISSING or isinstance(value, MemberDescriptorType):
        raise _lacking(path, found, release)
    return value


def sglang(path: str) -> Any:
    """The module or object at `path` below `sglang.srt`, wherever this release has moved it."""
    value = _resolve(f"{_SRT}.{path}")
    if value is _MISSING:
        raise _needed(f"{_SRT}.{path}")
    return value


def optional(path: str) -> Any:
    """Like `sglang`, but None if this release has no such thing."""
    value = _resolve(f"{_SRT}.{path}")
    return None if value is _MISSING else value


def imported(module: str) -> Any:
    """Like `optional` for a module, but None unless something has imported it already."""
    path = f"{_SRT}.{module}"
    if path in sys.modules:
        return sys.modules[path]
    place = whereabouts(meanings(path)).get(get_release().basis)
    return sys.modules.get(place.module) if place else None


def home_of(method: str) -> tuple[type, str]:
    """The class that has `method` now and its name there, for replacing it. It may be private."""
    path = f"{_SRT}.{method}"
    for candidate in _candidates(path):
        class_path, _, name = candidate.rpartition(".")
        owner = _resolve(class_path)
        if hasattr(owner, name):
            return owner, name
    raise _needed(path)


def _resolve(path: str) -> Any:
    """The path itself comes first: that reads no table, and is right on a fork too."""
    for candidate in _candidates(path):
        value = _import_path(candidate)
        if value is _MISSING:
            value = _from_table(candidate, meanings(candidate), get_release())
        if value is not _MISSING:
            return value
    return _MISSING


def _candidates(path: str) -> tuple[str, ...]:
    return next((row for row in SUCCESSORS if path in row), (path,))


def _needed(path: str) -> CompatError:
    message = (
        f"{get_release()} has no {path}, and sglang-compat needs it. "
        "Upgrade sglang-compat, or install a release that it supports."
    )
    return refusal("unsupported", path, message)


def _from_table(path: str, found: tuple[Meaning, ...], release: Release) -> Any:
    place = whereabouts(found).get(release.basis)
    if any(release.basis in meaning.releases for meaning in found):
        value = _import_path(path)
    else:
        value = _import_place(place) if place else _MISSING
        # A fork or a nightly may have what its nearest release lacks.
        if value is _MISSING and not lookup.is_known(lookup.find(path, release.basis)):
            value = _import_path(path)
    return _from_other_releases(found, release) if value is _MISSING else value


def _check_path(path: object) -> None:
    parts = path.split(".") if isinstance(path, str) else [""]
    if parts[0] != "sglang" or not all(part.isidentifier() for part in parts):
        message = (
            f"{path!r} is not a path in SGLang. Pass a dotted name that starts with sglang, "
            "like 'sglang.srt.server_args.ServerArgs'."
        )
        raise refusal("invalid", "path", message)


def _meanings(path: str, written_for: ReleaseLike | None) -> tuple[Meaning, ...]:
    found = meanings(path)
    if written_for is not None:
        source = named_release(written_for, "written_for")
        found = tuple(meaning for meaning in found if source.basis in meaning.releases) or found
    if are_rivals(found):
        message = (
            f"{path} means different objects in different releases: {_describe(found)}. "
            "To choose one, pass one of its releases as written_for."
        )
        raise refusal("unsupported", path, message)
    return found


def _describe(found: tuple[Meaning, ...]) -> str:
    return "; ".join(
        f"{meaning.lineage[meaning.releases[-1]].path} on {catalogue.spans(meaning.releases)}"
        for meaning in found
    )


def _refuse_retired(path: str, place: Place | None, release: Release) -> None:
    retirement = RETIRED.get(place.path) if place else None
    if retirement and release.since(retirement.since):
        message = (
            f"{path} always raises an error when called, from SGLang {retirement.since} on. "
            f"The closest replacement is `{retirement.replacement}`, {retirement.difference}."
        )
        raise refusal("unsupported", path, message)


def _from_other_releases(found: tuple[Meaning, ...], release: Release) -> Any:
    """For a build between releases: the object, if it is defined where a neighbour defines it."""
    places, positions = whereabouts(found), catalogue.positions()
    nearest_first = sorted(places, key=lambda v: abs(positions[v] - positions[release.basis]))
    for place in dict.fromkeys(places[version] for version in nearest_first):
        if lookup.is_known(lookup.find(place.path, release.basis)):
            continue  # it was tried, or holds something else on this release
        value = _import_place(place)
        is_defined_there = not place.name or getattr(value, "__module__", None) == place.module
        if value is not _MISSING and is_defined_there:
            return value
    return _MISSING


def _lacking(path: str, found: tuple[Meaning, ...], release: Release) -> CompatError:
    places = whereabouts(found)
    place = places.get(release.basis)
    expected = lookup.find(place.path, release.basis) if place else None
    if not found:
        message = f"{release} has no {path}. No release that sglang-compat knows has it."
    elif expected and expected.kind == "field":
        message = f"{path} is an instance attribute on {release}. Read it from an instance."
    elif expected and expected.conditional:
        message = (
            f"{release} defines {path} only under a condition, which is false in this process."
        )
    elif expected:
        message = (
            f"This build has no {path}, although the published {release} has it. "
            "Check whether the build is patched or incomplete."
        )
    elif any(release.basis in meaning.lineage for meaning in found):
        message = (
            f"{release} has no {path}, and the path has had several meanings: {_describe(found)}. "
            "To choose one, pass one of its releases as written_for."
        )
    else:
        message = f"{release} has no {path}. It is in {catalogue.spans(places)}."
    return refusal("unsupported", path, message)


def _import_path(path: str) -> Any:
    """The last part is read as `from package import name` reads it; the others prefer modules."""
    first, *rest = path.split(".")
    value = _import_module(first)
    for position, name in enumerate(rest, start=1):
        is_last = position == len(rest)
        preferred, fallback = (_attribute, _submodule) if is_last else (_submodule, _attribute)
        owner = value
        value = preferred(owner, name)
        if value is _MISSING:
            value = fallback(owner, name)
    return value


def _import_place(place: Place) -> Any:
    value = _import_module(place.module)
    for name in place.name.split(".") if place.name else ():
        value = _attribute(value, name)
    return value


def _submodule(owner: Any, name: str) -> Any:
    is_package = isinstance(owner, ModuleType) and "__path__" in vars(owner)
    return _import_module(f"{owner.__name__}.{name}") if is_package else _MISSING


def _import_module(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the module is there, and something that it imports is not
        return _MISSING


def _attribute(owner: Any, name: str) -> Any:
    if owner is _MISSING:
        return _MISSING
    try:
        value = getattr(owner, name)
    except AttributeError as error:
        if error.name not in (None, name):
            raise  # from an import that the module's `__getattr__` made
        return _MISSING
    # `sglang.Engine` is a proxy, which fails in `isinstance` and as a base class.
    if type(value).__name__ == "LazyImport":
        return getattr(importlib.import_module(value.module_name), value.class_name)
    return value
