"""The recorded replies. Each value is stored once for the releases that agree on it."""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.version import Version

FILE = Path(__file__).with_name("recorded.json")
ABSENT = "(absent)"
TIMES = "times"  # in place of a case: which of them a reply has depends on the machine's load
_TOLERANCE = 2e-3
_RANDOM_KEYS = ("id", "created")

Replies = dict[str, Any]  # by case
Values = dict[str, Any]  # by path, such as "batch/0/meta_info/prompt_tokens"


def steady(replies: Replies) -> Replies:
    """Without what differs from run to run, and without bulk."""
    values, times = {}, {}
    for path, value in flat(replies).items():
        *_, holder, key = path.split("/")
        if holder == "meta_info" and isinstance(value, float):
            times[key] = 1.0
        elif key in _RANDOM_KEYS:
            values[path] = type(value).__name__
        elif key == "routed_experts":  # up to 0.5.17, a CPU overwrites some before it copies them
            values[path] = f"{len(base64.b64decode(value))} bytes"
        else:
            values[path] = _rounded(value, shorten=key == "hidden_states")
    return {**nested(values), TIMES: {"meta_info": times}}


def _rounded(value: Any, shorten: bool) -> Any:
    if not isinstance(value, (list, tuple)):
        return round(value, 3) if isinstance(value, float) else value
    is_vector = shorten and value and isinstance(value[0], float)
    kept = [len(value), value[0]] if is_vector else value
    return [_rounded(item, shorten) for item in kept]


def flat(replies: Replies) -> Values:
    return dict(_leaves(replies, ()))


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(item, (*path, str(key)))
    else:
        yield "/".join(path), value


def nested(values: Values) -> Any:
    groups: dict[str, Values] = {}
    for path, value in values.items():
        first, _, rest = path.partition("/")
        groups.setdefault(first, {})[rest] = value
    items = {key: group[""] if "" in group else nested(group) for key, group in groups.items()}
    return [items[str(index)] for index in range(len(items))] if "0" in items else items


def agree(one: Any, other: Any) -> bool:
    if isinstance(one, (list, tuple)) and isinstance(other, (list, tuple)):
        return len(one) == len(other) and all(map(agree, one, other))
    if isinstance(one, float) and isinstance(other, float):
        return math.isclose(one, other, abs_tol=_TOLERANCE)
    return type(one) is type(other) and one == other


def load() -> dict[str, Replies]:
    """By release, oldest first."""
    timelines = json.loads(FILE.read_bytes())
    recorded, values = {}, {}
    for version in timelines.pop("releases"):
        values.update({path: line[version] for path, line in timelines.items() if version in line})
        recorded[version] = nested({path: v for path, v in values.items() if v != ABSENT})
    return recorded


def save(recorded: dict[str, Replies]) -> None:
    versions = sorted(recorded, key=Version)
    timelines: dict[str, dict[str, Any]] = {}
    for version in versions:
        values = flat(recorded[version])
        for path in values.keys() | timelines.keys():
            line, value = timelines.setdefault(path, {}), values.get(path, ABSENT)
            if not agree(next(reversed(line.values()), ABSENT), value):
                line[version] = value
    rows = {"releases": versions, **dict(sorted(timelines.items()))}
    lines = (f'"{path}": {json.dumps(row, separators=(",", ":"))}' for path, row in rows.items())
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
