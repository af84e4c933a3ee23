"""Follows one object from release to release, through the recorded moves and renames."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, lru_cache
from itertools import combinations
from typing import NamedTuple

from .. import catalogue
from . import shards
from .lookup import find, is_defined_at, is_known
from .records import Place
from .renames import RENAMES

# Where one object is, on each release that has it.
Lineage = Mapping[str, Place]


class Meaning(NamedTuple):
    """One object that a path has stood for, and the releases on which it did."""

    releases: list[str]
    lineage: Lineage


@lru_cache(maxsize=1024)
def meanings(path: str) -> tuple[Meaning, ...]:
    """Oldest first. Most paths have one; a path that no release has, has none."""
    found: list[Meaning] = []
    for version in catalogue.versions():
        place = _anchor(path, version)
        if place is None:
            continue
        meaning = next((m for m in found if m.lineage.get(version) == place), None)
        if meaning is None:
            meaning = Meaning([], _with_renames(_trace(place, version)))
            found.append(meaning)
        meaning.releases.append(version)
    return tuple(found)


def are_rivals(found: tuple[Meaning, ...]) -> bool:
    """Whether two of them stood side by side on some release, and never became one."""
    for one, other in combinations((meaning.lineage for meaning in found), 2):
        shared = one.keys() & other.keys()
        if shared and all(one[version] != other[version] for version in shared):
            return True
    return False


def whereabouts(found: tuple[Meaning, ...]) -> Lineage:
    """The place on each release where all of the meanings lead to the same one."""
    agreed = {}
    for version in catalogue.versions():
        own = [meaning for meaning in found if version in meaning.releases]
        places = {meaning.lineage.get(version) for meaning in own or found}
        if len(places) == 1 and (place := places.pop()):
            agreed[version] = place
    return agreed


def _anchor(path: str, version: str) -> Place | None:
    """The definition. A member is named by the class in `path`, whichever ancestor defines it."""
    symbol = find(path, version)
    if symbol is None or symbol.kind == "unknown":
        return None
    if "." not in symbol.place.name:
        return symbol.place
    owner_path, _, member = path.rpartition(".")
    owner = find(owner_path, version)
    return owner and Place(owner.place.module, f"{owner.place.name}.{member}")


def _trace(place: Place, version: str) -> dict[str, Place]:
    name, _, member = place.name.partition(".")
    if member:
        owners = _with_renames(_trace(Place(place.module, name), version))
        members = {v: Place(owner.module, f"{owner.name}.{member}") for v, owner in owners.items()}
        return {v: place for v, place in members.items() if is_known(find(place.path, v))}
    versions = catalogue.versions()
    start = catalogue.positions()[version]
    if not is_defined_at(place, version):  # it comes from another package, and is not followed
        return {v: place for v in versions if _is_external(place, v)}
    lineage = {version: place}
    for position in range(start + 1, len(versions)):
        here, newer = lineage[versions[position - 1]], versions[position]
        there = here if is_defined_at(here, newer) else shards.moves_into(newer).get(here)
        if there is None:
            break
        lineage[newer] = there
    for position in range(start, 0, -1):
        here, older = lineage[versions[position]], versions[position - 1]
        sources = (
            [here] if is_defined_at(here, older) else _sources(versions[position]).get(here, [])
        )
        if len(sources) != 1:  # two that were merged are followed from old to new only
            break
        lineage[older] = sources[0]
    return lineage


def _is_external(place: Place, version: str) -> bool:
    binding = shards.binding(place, version)
    return binding is not None and binding.kind == "external"


@cache
def _sources(version: str) -> dict[Place, list[Place]]:
    sources: dict[Place, list[Place]] = {}
    for old, new in shards.moves_into(version).items():
        sources.setdefault(new, []).append(old)
    return sources


def _with_renames(lineage: dict[str, Place]) -> dict[str, Place]:
    names = {place.name.rpartition(".")[2] for place in lineage.values()}
    for paths in RENAMES:
        # Comparing names first saves reading the shards of every row.
        if not names.isdisjoint(path.rpartition(".")[2] for path in paths):
            stages = [_first_lineage(path) for path in paths]
            if any(stage.items() & lineage.items() for stage in stages):
                for stage in stages:
                    lineage = {**stage, **lineage}
    return lineage


@cache
def _first_lineage(path: str) -> Lineage:
    for version in catalogue.versions():
        if place := _anchor(path, version):
            if "." in place.name:  # its class is not followed through renames, which would recurse
                return {v: found for v in catalogue.versions() if (found := _anchor(path, v))}
            return _trace(place, version)
    return {}
