"""Writes the catalogue from the wheels."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

from packaging.version import Version

from sglang_compat._releases.catalogue import Timeline, expand
from sglang_compat._releases.records import Tables
from sglang_compat._releases.source import read_server_args
from sglang_compat._releases.variable_source import read_variables

from .imports import read_imports
from .moves import new_homes
from .paths import CATALOGUE, MATRIX, ROOT
from .seams import read_seams
from .wheels import unpacked

TABLES = ("fields", "flags", "choices", "variables", "imports", "seams")


def _file(root: Path, name: str) -> Path:
    """The seams matter to the matrix alone, so they are not shipped."""
    folder = MATRIX if name == "seams" else CATALOGUE
    return root / folder.relative_to(ROOT) / f"{name}.json"


def read_wheel(version: str) -> Tables:
    root = unpacked(version)
    return {
        **read_server_args(root),
        "variables": read_variables(root),
        "imports": read_imports(root),
        "seams": read_seams(root),
    }


def read_wheels(versions: Sequence[str]) -> dict[str, Tables]:
    with ProcessPoolExecutor() as pool:
        releases = dict(zip(versions, pool.map(read_wheel, versions), strict=True))
    for previous, version in pairwise(versions):
        follow_moves(releases, previous, version)
    return releases


def add(releases: dict[str, Tables], version: str) -> None:
    """Read one more wheel into `releases`, which must hold an older one."""
    previous = max((known for known in releases if Version(known) < Version(version)), key=Version)
    releases[version] = read_wheel(version)
    follow_moves(releases, previous, version)


def follow_moves(releases: Mapping[str, Tables], previous: str, version: str) -> None:
    homes = new_homes(releases[previous]["imports"], unpacked(previous), unpacked(version))
    releases[version]["imports"] = {**homes, **releases[version]["imports"]}


def load(root: Path = ROOT) -> dict[str, Tables]:
    """The catalogue of the checkout at `root`, release by release: the inverse of `save`."""
    releases: dict[str, Tables] = {
        version: {name: {} for name in TABLES}
        for version in json.loads(_file(root, "releases").read_text())
    }
    for name in TABLES:
        for key, timeline in expand(name, json.loads(_file(root, name).read_text())).items():
            record = None
            for version, tables in releases.items():
                record = timeline.get(version, record)
                if record is not None:
                    tables[name][key] = record
    return releases


def save(releases: Mapping[str, Tables], root: Path = ROOT) -> None:
    versions = sorted(releases, key=Version)
    files = {"releases": _one_line_each({version: {} for version in versions})}
    for name in TABLES:
        timelines: dict[str, Timeline] = {}
        for key in sorted({key for tables in releases.values() for key in tables[name]}):
            timelines[key], previous = {}, None
            for version in versions:
                record = releases[version][name].get(key)
                if json.dumps(record, sort_keys=True) != json.dumps(previous, sort_keys=True):
                    timelines[key][version] = previous = record
        files[name] = _one_line_each(_by_module(timelines) if name == "imports" else timelines)
    for name, text in files.items():
        _file(root, name).write_text(text)


def _by_module(timelines: Mapping[str, Timeline]) -> dict[str, Timeline]:
    groups: dict[tuple[str, str, str], list[str]] = {}
    for key, timeline in timelines.items():
        module, colon, member = key.partition(":")
        groups.setdefault((module, colon, json.dumps(timeline)), []).append(member)
    return {
        f"{module}{colon}{' '.join(members)}": json.loads(timeline)
        for (module, colon, timeline), members in groups.items()
    }


def _one_line_each(table: Mapping[str, Timeline]) -> str:
    lines = (f"{json.dumps(key)}: {json.dumps(timeline)}" for key, timeline in table.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"
