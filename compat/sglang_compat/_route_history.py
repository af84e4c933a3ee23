"""What the catalogue knows about one HTTP route, or about the routes of two releases."""

from __future__ import annotations

from collections.abc import Iterator

from ._errors import refusal
from ._releases import catalogue, routes
from ._translation.problems import nearest

_KEYS = {
    "none": "needs no key",
    "api": "needs api_key, if the server has one",
    "admin_if_set": "needs admin_api_key if the server has one, and else api_key",
    "admin": "always needs admin_api_key",
}


def explain_route(name: str) -> Iterator[str]:
    path = routes.declared_path(name)
    having = routes.releases_with_route(path)
    if not having:
        close = nearest(path, catalogue.table("routes"))
        hint = f" Did you mean {close}?" if close else ""
        raise refusal("unknown", path, f"No SGLang release has the route {path}.{hint}")
    yield f"Route {path}"
    states: dict[str, list[str]] = {}
    for version in catalogue.versions():
        route = routes.routes_of(version).get(path)
        state = f"{', '.join(route.methods)}; {_KEYS[route.key]}" if route else "absent"
        states.setdefault(state, []).append(version)
    for state, versions in states.items():
        yield f"  {catalogue.spans(versions)}: {state}"
    fields: dict[str, list[str]] = {}
    for field in sorted({name for v in having for name in routes.routes_of(v)[path].fields}):
        fields.setdefault(catalogue.spans(routes.releases_with_field(path, field)), []).append(
            field
        )
    for spans, names in fields.items():
        yield f"  fields on {spans}: {', '.join(names)}"
    if path in routes.REPLACEMENTS:
        yield f"On every release: {routes.REPLACEMENTS[path]}"


def route_differences(old: str, new: str) -> dict[str, list[str]]:
    before, after = routes.routes_of(old), routes.routes_of(new)
    kept = [path for path in before if path in after]
    sessions = "/begin_weight_update"
    return {
        "Routes removed": [
            path + (f": use {routes.REPLACEMENTS[path]}" if path in routes.REPLACEMENTS else "")
            for path in before
            if path not in after
        ],
        "Routes that now need admin_api_key": routes.newly_locked(old, new),
        "Routes changed": [
            *(
                f"{path}: no longer takes {', '.join(gone)}"
                for path in kept
                if (gone := [m for m in before[path].methods if m not in after[path].methods])
            ),
            *(
                f"/update_weights_from_{source}: answers 400 outside {sessions}; "
                f"use {routes.REPLACEMENTS[sessions]}"
                for source in ("tensor", "distributed")
                if sessions in after and sessions not in before
            ),
        ],
        "Request fields removed": [
            f"{path}: {', '.join(gone)}"
            for path in kept
            if (gone := [name for name in before[path].fields if name not in after[path].fields])
        ],
    }
