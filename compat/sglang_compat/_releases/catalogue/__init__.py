"""The generated record of every published release.

Each table maps a name to its timeline, `{first release: record}`, where `null` means "gone".
Tables are read on first use, so translating keyword options never loads the flags.
"""

from __future__ import annotations

import json
import os
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Literal, overload

from packaging.version import Version

from .records import (
    AnyRecord,
    FieldRecord,
    FlagRecord,
    RequestFieldRecord,
    RouteRecord,
    TableName,
    VariableRecord,
)

Timeline = dict[str, AnyRecord | None]
FOLDER = os.path.join(os.path.dirname(__file__), "data")

parse_version = cache(Version)


@cache
def table(name: TableName) -> dict[str, Timeline]:
    with open(os.path.join(FOLDER, f"{name}.json"), "rb") as file:
        timelines: dict[str, Timeline] = json.load(file)
    return timelines


@cache
def versions() -> tuple[str, ...]:
    """Oldest first."""
    return tuple(table("releases"))


@cache
def positions() -> dict[str, int]:
    return {version: position for position, version in enumerate(versions())}


@cache
def is_at_least(version: str, other: str) -> bool:
    return parse_version(version) >= parse_version(other)


def at_or_before(version: Version) -> str | None:
    position = bisect_right(versions(), version, key=parse_version)
    return versions()[position - 1] if position else None


@overload
def snapshot(name: Literal["fields"], version: str) -> Mapping[str, FieldRecord]: ...
@overload
def snapshot(name: Literal["flags"], version: str) -> Mapping[str, FlagRecord]: ...
@overload
def snapshot(name: Literal["variables"], version: str) -> Mapping[str, VariableRecord]: ...
@overload
def snapshot(name: Literal["routes"], version: str) -> Mapping[str, RouteRecord]: ...
@overload
def snapshot(name: Literal["request_fields"], version: str) -> Mapping[str, RequestFieldRecord]: ...
@overload
def snapshot(name: TableName, version: str) -> Mapping[str, AnyRecord]: ...
@cache
def snapshot(name: TableName, version: str) -> Mapping[str, AnyRecord]:
    """The table `name` as it is in one catalogued release."""
    reached = set(versions()[: positions()[version] + 1])
    records = {}
    for key, timeline in table(name).items():
        for since in reversed(timeline):
            if since in reached:
                record = timeline[since]
                if record is not None:
                    records[key] = record
                break
    return records


@overload
def history(name: Literal["fields"], key: str) -> Sequence[FieldRecord]: ...
@overload
def history(name: Literal["flags"], key: str) -> Sequence[FlagRecord]: ...
@overload
def history(name: Literal["variables"], key: str) -> Sequence[VariableRecord]: ...
@overload
def history(name: Literal["request_fields"], key: str) -> Sequence[RequestFieldRecord]: ...
@overload
def history(name: TableName, key: str) -> Sequence[AnyRecord]: ...
def history(name: TableName, key: str) -> Sequence[AnyRecord]:
    """Every record that `key` has had, oldest first."""
    return [record for record in table(name).get(key, {}).values() if record is not None]


def releases_with(
    name: TableName, key: str, test: Callable[[AnyRecord], bool] = lambda record: True
) -> list[str]:
    timeline = table(name).get(key, {})
    record = None
    found = []
    for version in versions():
        record = timeline.get(version, record)
        if record is not None and test(record):
            found.append(version)
    return found


def between_turns(turns: Collection[str]) -> list[str]:
    """The releases that have something which appears and disappears in these, in turns."""
    is_there, found = False, []
    for version in versions():
        is_there ^= version in turns
        if is_there:
            found.append(version)
    return found


def readers(variable: str) -> list[str]:
    return releases_with("variables", variable, lambda record: "read" in record)


def spans(releases: Iterable[str]) -> str:
    """`0.5.1 to 0.5.3, 0.5.9 and later`."""
    runs: list[list[int]] = []
    for position in sorted(positions()[version] for version in releases):
        if runs and runs[-1][1] == position - 1:
            runs[-1][1] = position
        else:
            runs.append([position, position])
    return ", ".join(_span(versions()[first], versions()[last]) for first, last in runs)


def _span(first: str, last: str) -> str:
    if last == versions()[-1]:
        return f"{first} and later"
    return first if first == last else f"{first} to {last}"
