"""What the catalogue knows about one HTTP route, or about the routes of two releases."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from .._base.errors import error_for
from .._base.suggestions import in_no_release, nearest
from .._releases import catalogue, routes
from .._releases.routes import Route

_KEYS = {
    "none": "needs no key",
    "api": "needs api_key, if the server has one",
    "admin_if_set": "needs admin_api_key if the server has one, otherwise api_key",
    "admin": "always needs admin_api_key",
}


def explain_route(name: str) -> Iterator[str]:
    path = routes.declared_path(name)
    having = routes.releases_with_route(path)
    if not having:
        raise error_for([in_no_release("route", path, nearest(path, catalogue.table("routes")))])
    yield f"Route {path}"
    yield from state_lines(lambda version: _route_state(path, version))
    names = {name for version in having for name in routes.routes_of(version)[path].fields}
    fields_by_span: dict[str, list[str]] = {}
    for name in sorted(names):
        span = catalogue.spans(routes.releases_with_field(path, name))
        fields_by_span.setdefault(span, []).append(name)
    for span, fields in fields_by_span.items():
        yield f"  fields on {span}: {', '.join(fields)}"
    if path in routes.REPLACEMENTS:
        yield f"To work on every release, use {routes.REPLACEMENTS[path]}"


def state_lines(state_on: Callable[[str], str]) -> Iterator[str]:
    """One line for each state that a name has had, with the releases that are in that state."""
    versions_by_state: dict[str, list[str]] = {}
    for version in catalogue.versions():
        versions_by_state.setdefault(state_on(version), []).append(version)
    for state, versions in versions_by_state.items():
        yield f"  {catalogue.spans(versions)}: {state}"


def _route_state(path: str, version: str) -> str:
    route = routes.routes_of(version).get(path)
    return f"{', '.join(route.methods)}; {_KEYS[route.key]}" if route else "not available"


def _changed_routes(before: Mapping[str, Route], after: Mapping[str, Route]) -> Iterator[str]:
    for path, route in before.items():
        if path in after and (gone := [m for m in route.methods if m not in after[path].methods]):
            yield f"{path}: no longer accepts {', '.join(gone)}"
    begin = "/begin_weight_update"
    if begin in after and begin not in before:
        for path in ("/update_weights_from_tensor", "/update_weights_from_distributed"):
            yield f"{path}: answers 400 outside {begin}; use {routes.REPLACEMENTS[begin]}"


def route_differences(old: str, new: str) -> dict[str, list[str]]:
    before, after = routes.routes_of(old), routes.routes_of(new)
    kept = [path for path in before if path in after]
    return {
        "Routes removed": [
            path + (f": use {routes.REPLACEMENTS[path]}" if path in routes.REPLACEMENTS else "")
            for path in before
            if path not in after
        ],
        "Routes that now need admin_api_key": routes.newly_locked(old, new),
        "Routes changed": list(_changed_routes(before, after)),
        "Request fields removed": [
            f"{path}: {', '.join(gone)}"
            for path in kept
            if (gone := [name for name in before[path].fields if name not in after[path].fields])
        ],
    }
