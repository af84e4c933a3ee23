"""Writes the catalogue from the wheels."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

from packaging.version import Version

from sglang_compat._releases.catalogue import Timeline
from sglang_compat._releases.inspection.source import read_server_args

from . import symbol_files
from .catalogue_tables import Tables
from .internals import read_internals
from .moves import find_moves
from .paths import CATALOGUE, MATRIX, ROOT
from .routes import read_routes
from .symbols import read_symbols
from .variables import read_variables
from .wheels import unpacked

TABLES = ("fields", "flags", "choices", "variables", "routes", "request_fields", "internals")


def _folder(root: Path) -> Path:
    return root / CATALOGUE.relative_to(ROOT)


def _file(root: Path, name: str) -> Path:
    if name == "internals":  # only the review of a new release reads it, so it is not shipped
        return root / MATRIX.relative_to(ROOT) / "internals.json"
    return _folder(root) / f"{name}.json"


def read_wheel(version: str) -> Tables:
    """All but the moves, which also need the release before."""
    root = unpacked(version)
    server_args = read_server_args(root)
    return {
        "fields": server_args["fields"],
        "flags": server_args["flags"],
        "choices": server_args["choices"],
        "variables": read_variables(root),
        **read_routes(root),
        "internals": read_internals(root),
        "symbols": read_symbols(root, server_args["fields"]),
        "moves": {},
    }


def read_wheels(versions: Sequence[str]) -> dict[str, Tables]:
    with ProcessPoolExecutor() as pool:
        # Neighbours share most of their files, so one process reads several in a row.
        releases = dict(zip(versions, pool.map(read_wheel, versions, chunksize=6), strict=True))
    for previous, version in pairwise(versions):
        _follow_moves(releases, previous, version)
    return releases


def add(releases: dict[str, Tables], version: str) -> None:
    """Read one more wheel into `releases`. It may come between two that are there."""
    releases[version] = read_wheel(version)
    for neighbours in pairwise(sorted(releases, key=Version)):
        if version in neighbours:
            _follow_moves(releases, *neighbours)


def _follow_moves(releases: Mapping[str, Tables], previous: str, version: str) -> None:
    old, new = releases[previous]["symbols"], releases[version]["symbols"]
    releases[version]["moves"] = find_moves(unpacked(previous), old, unpacked(version), new)


def load(root: Path = ROOT) -> dict[str, Tables]:
    """The catalogue of the checkout at `root`, release by release: the inverse of `save`."""
    versions = list(json.loads(_file(root, "releases").read_text()))
    symbols = symbol_files.load_symbols(_folder(root), versions)
    moves = symbol_files.load_moves(_folder(root), versions)
    releases: dict[str, Tables] = {
        v: {"symbols": symbols[v], "moves": moves[v], **{name: {} for name in TABLES}}
        for v in versions
    }
    for name in TABLES:
        for key, timeline in json.loads(_file(root, name).read_text()).items():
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
        files[name] = _one_line_each(timelines)
    for name, text in files.items():
        _file(root, name).write_text(text)
    symbol_files.save(
        _folder(root),
        {version: releases[version]["symbols"] for version in versions},
        {version: releases[version]["moves"] for version in versions},
    )


def _one_line_each(table: Mapping[str, Timeline]) -> str:
    lines = (f"{json.dumps(key)}: {json.dumps(timeline)}" for key, timeline in table.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"
