"""Reads the generated files of the symbol table, each on first use.

A shard holds the modules of one part of SGLang, as `{module: {span: {binding: "name name"}}}`.
A span is `first..last`, or `first..` while the newest release has it. The name `.` is the module.
`moves.json` is `{release: {module: {new place: "name name"}}}`, against the release before.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from .. import catalogue
from .records import Binding, Place

FOLDER = os.path.join(catalogue.FOLDER, "symbols")
MOVES = os.path.join(catalogue.FOLDER, "moves.json")
ITSELF = "."

Groups = dict[str, str]


class _Era(NamedTuple):
    releases: range
    binding: str


def shard_of(module: str) -> str:
    return ".".join(module.split(".")[:-1][:3]) or "sglang"


def ungroup(groups: Groups) -> dict[str, str]:
    return {name: text for text, names in groups.items() for name in names.split(" ")}


def span_range(span: str, positions: Mapping[str, int]) -> range:
    first, last = span.split("..")
    return range(positions[first], positions[last] + 1 if last else len(positions))


def _read(path: str) -> Any:
    with open(path, "rb") as file:
        return json.load(file)


@cache
def _shard_names() -> list[str]:
    return sorted(name.removesuffix(".json") for name in os.listdir(FOLDER))


@cache
def _shard(name: str) -> dict[str, dict[str, Groups]]:
    return _read(os.path.join(FOLDER, f"{name}.json")) if name in _shard_names() else {}


@cache
def _eras(module: str) -> dict[str, list[_Era]]:
    eras: dict[str, list[_Era]] = {}
    for span, groups in _shard(shard_of(module)).get(module, {}).items():
        releases = span_range(span, catalogue.positions())
        for name, text in ungroup(groups).items():
            eras.setdefault(name, []).append(_Era(releases, text))
    return eras


def binding(place: Place, version: str) -> Binding | None:
    position = catalogue.positions()[version]
    for era in _eras(place.module).get(place.name or ITSELF, ()):
        if position in era.releases:
            return Binding.parse(era.binding)
    return None


def names_ever_in(module: str) -> list[str]:
    """The names and `Class.member`s that the module has on any release."""
    return sorted(_eras(module).keys() - {ITSELF})


def modules_ever(package: str = "sglang") -> Iterator[str]:
    """The modules below `package` on any release. This reads all of the package's shards."""
    prefix = f"{package}."
    for name in _shard_names():
        if f"{name}.".startswith(prefix) or prefix.startswith(f"{name}."):
            yield from (module for module in _shard(name) if module.startswith(prefix))


def modules_mentioning(name: str, package: str) -> Iterator[str]:
    """A quick first sieve for the modules below `package` that may bind `name`."""
    return (module for module in modules_ever(package) if name in _all_names(module))


@cache
def _all_names(module: str) -> str:
    spans = _shard(shard_of(module))[module]
    return " ".join(names for groups in spans.values() for names in groups.values())


@cache
def _stored_moves() -> dict[str, dict[str, Groups]]:
    moves: dict[str, dict[str, Groups]] = _read(MOVES)
    return moves


@cache
def moves_into(version: str) -> dict[Place, Place]:
    """The definitions and modules that `version` moved, by their place in the release before."""
    moves = {}
    for module, groups in _stored_moves().get(version, {}).items():
        for stored, target in ungroup(groups).items():
            name = "" if stored == ITSELF else stored
            new = Place.parse(target)
            moves[Place(module, name)] = Place(new.module, new.name or name)
    return moves
