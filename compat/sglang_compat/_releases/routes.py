"""The HTTP routes of each release, and the fields of their requests."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from . import catalogue
from .catalogue.records import RequestFieldRecord, RequiredKey

SAMPLING_PREFIX = "sampling_params."
# For each route that some releases lack, the method that does its job on all of them.
REPLACEMENTS = {
    "/get_weight_version": "Server.weight_version()",
    "/weight_version": "Server.weight_version()",
    "/server_info": "Server.info()",
    "/begin_weight_update": "Server.weight_update()",
    "/end_weight_update": "Server.weight_update()",
}


class Route(NamedTuple):
    path: str
    methods: tuple[str, ...]
    key: RequiredKey
    fields: Mapping[str, RequestFieldRecord]
    takes_any_field: bool  # its handler reads the body itself


def field_key(path: str, name: str) -> str:
    return f"{path} {name}"


@cache
def routes_of(version: str) -> Mapping[str, Route]:
    """`version` is a catalogued release."""
    fields: dict[str, dict[str, RequestFieldRecord]] = {}
    for key, record in catalogue.snapshot("request_fields", version).items():
        path, name = key.split(" ")
        fields.setdefault(path, {})[name] = record
    return {
        path: Route(
            path=path,
            methods=tuple(record["methods"]),
            key=record["key"],
            fields=fields.get(path, {}),
            takes_any_field=record.get("any_field", False),
        )
        for path, record in catalogue.snapshot("routes", version).items()
    }


def declared_path(path: str) -> str:
    """`/v1/responses/{response_id}` for `/v1/responses/abc`."""
    known = catalogue.table("routes")
    if path in known:
        return path
    for template in (name for name in known if "{" in name):
        pattern = re.sub(r"\{\w+\}", "[^/]+", re.sub(r"\{\w+:path\}", ".+", template))
        if re.fullmatch(pattern, path):
            return template
    return path


def releases_with_route(path: str) -> list[str]:
    return catalogue.releases_with("routes", path)


def releases_with_field(path: str, name: str) -> list[str]:
    return catalogue.releases_with("request_fields", field_key(path, name))


@cache
def fields_of_any_release(path: str) -> frozenset[str]:
    """Without the sampling parameters."""
    keys = (key.split(" ") for key in catalogue.table("request_fields"))
    return frozenset(n for route, n in keys if route == path and not n.startswith(SAMPLING_PREFIX))


def is_switch(path: str, name: str) -> bool:
    """Whether the field is False by default, in every release that has it."""
    records = catalogue.history("request_fields", field_key(path, name))
    return bool(records) and all(record.get("default") is False for record in records)


def newly_locked(old: str, new: str) -> list[str]:
    """The routes that work without an admin key on `old`, and not on `new`."""
    before, after = catalogue.snapshot("routes", old), catalogue.snapshot("routes", new)
    return [
        path
        for path, record in after.items()
        if record["key"] == "admin" and path in before and before[path]["key"] != "admin"
    ]


@cache
def updates_need_admin_key(version: str) -> bool:
    """Whether a server without an admin key refuses weight updates."""
    return catalogue.snapshot("routes", version)["/update_weights_from_disk"]["key"] == "admin"
