"""Fits a request to one server's release. SGLang silently ignores a field that it does not know."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, urlencode

from .._base.errors import CompatError, Problem, error_for, refusal
from .._base.suggestions import did_you_mean, in_no_release, nearest
from .._releases import Release, RequestFieldRecord, catalogue, routes
from .._releases.routes import SAMPLING_PREFIX, Route

# SGLang's schema gives it no type, so only the catalogue knows its fields.
_SAMPLING = "sampling_params"
# With one of these, some models mark its places in the prompt with ids of their own.
MEDIA_FIELDS = ("image_data", "video_data", "audio_data")


class Request(NamedTuple):
    method: str
    target: str
    payload: object
    as_admin: bool
    headers: Mapping[str, str] = {}


class Requests:
    """The catalogue answers first. A patched or newer build is asked for its own schema."""

    def __init__(
        self,
        release: Release,
        is_published: bool,
        reported: Mapping[str, Route],
        own_generate_fields: Container[str],
        written_for: Release | None,
        has_layer: bool,
        options: Mapping[str, Any],
    ) -> None:
        self._release, self._is_published, self._reported = release, is_published, reported
        self._own_generate_fields, self._written_for = own_generate_fields, written_for
        self.has_layer, self.options = has_layer, options
        self._catalogued = routes.routes_of(release.basis)

    def has_route(self, path: str) -> bool:
        return path in self._catalogued or path in self._reported

    def has_field(self, path: str, name: str) -> bool:
        known = self._catalogued.get(path)
        in_catalogue = known is not None and (name in known.fields or known.takes_any_field)
        if in_catalogue and self._is_published:
            return True
        reported = self._reported.get(path)
        if reported is None:
            return in_catalogue
        if reported.takes_any_field:
            return in_catalogue or known is None
        return name in reported.fields

    def build(self, route: str, payload: object, method: str | None) -> Request:
        given, _, query = _checked_route(route).partition("?")
        path = routes.declared_path(given)
        if routes.releases_with_route(path) and not self.has_route(path):
            raise self.missing_route(path)
        known = self._catalogued.get(path) or self._reported.get(path)
        if known is None:  # the server's answer will tell
            chosen = method or ("GET" if payload is None else "POST")
            return Request(chosen, _target(given, query), payload, as_admin=False)
        in_query: dict[str, object] = self._accepted(path, dict(parse_qsl(query)))
        if isinstance(payload, Mapping):
            payload = self._accepted(path, payload)
            for name in list(payload):
                if known.fields.get(name, {}).get("in") == "query":
                    in_query[name] = payload.pop(name)
        has_body = any(record.get("in") != "query" for record in known.fields.values())
        chosen = method or _method(known, wants_body=bool(payload) or has_body)
        if chosen == "GET" and not payload:
            payload = None
        elif payload is None:
            payload = {}
        query = urlencode(
            {n: _as_text(value) for n, value in in_query.items() if value is not None}
        )
        as_admin = known.key in ("admin", "admin_if_set")
        return Request(chosen, _target(given, query), payload, as_admin)

    def translated(self, request: Request, reply: Any) -> Any:
        """Every reply passes here, and every chunk of a stream."""
        return reply

    def lacks(self, path: str) -> bool:
        """For a route that answered 404. Some removed routes stay in the schema to do that."""
        if routes.declared_path(path) in self._catalogued:
            return False
        return bool(routes.releases_with_route(path)) or path not in self._reported

    def refuse_unknown_sampling(self, payload: object) -> None:
        """After a failure, since most releases answer 500 to these and do not say why."""
        given = payload.get(_SAMPLING) if isinstance(payload, Mapping) else None
        items = given if isinstance(given, list) else [given]
        mappings = [item for item in items if isinstance(item, Mapping)]
        names = {f"{SAMPLING_PREFIX}{name}" for params in mappings for name in params}
        unknown = names - self._catalogued["/generate"].fields.keys()
        if unknown and self._is_published:
            raise error_for(self._missing_field("/generate", name) for name in unknown)

    def missing_route(self, path: str) -> CompatError:
        if having := routes.releases_with_route(path):
            remedy = f"It exists in {catalogue.spans(having)}."
            if path in routes.REPLACEMENTS:
                remedy += f" Use {routes.REPLACEMENTS[path]}, which works on every release."
            return refusal("unsupported", path, f"{self._release} has no route {path}. {remedy}")
        return error_for([in_no_release("route", path, nearest(path, self._catalogued))])

    def _accepted(self, path: str, fields: Mapping[str, object]) -> dict[str, object]:
        problems: list[Problem] = []

        def kept(values: Mapping[str, object], prefix: str) -> dict[str, object]:
            result = {}
            for name, value in values.items():
                if self._takes(path, f"{prefix}{name}"):
                    result[name] = value
                elif not _is_unset(path, f"{prefix}{name}", value):
                    problems.append(self._missing_field(path, f"{prefix}{name}"))
            return result

        def sampling(value: object) -> object:
            if isinstance(value, (list, tuple)):
                return [sampling(item) for item in value]
            return kept(value, SAMPLING_PREFIX) if isinstance(value, Mapping) else value

        accepted = kept(fields, "")
        if path == "/generate" and _SAMPLING in accepted:
            accepted[_SAMPLING] = sampling(accepted[_SAMPLING])
        if problems:
            raise error_for(problems)
        return accepted

    def _takes(self, path: str, name: str) -> bool:
        if path == "/generate" and name in self._own_generate_fields:
            return True
        if not name.startswith(SAMPLING_PREFIX):
            return self.has_field(path, name)
        # One that no release has may come from a patch. If not, the server answers with an error.
        return name in self._catalogued[path].fields or not routes.releases_with_field(path, name)

    def _missing_field(self, path: str, name: str) -> Problem:
        if having := routes.releases_with_field(path, name):
            message = (
                f"{path} has no field {name} on {self._release}. It exists in "
                f"{catalogue.spans(having)}. Remove it, or use one of those releases."
            )
            return Problem("unsupported", (name,), message)
        known = self._catalogued.get(path) or self._reported[path]
        if f"{SAMPLING_PREFIX}{name}" in known.fields:
            hint = f" Put it in {_SAMPLING}."
        else:
            hint = did_you_mean(nearest(name, known.fields))
        message = f"{path} has no field {name}, on this server or on any release.{hint}"
        return Problem("unknown", (name,), message)


def _is_unset(path: str, name: str, value: object) -> bool:
    if value is None:
        return bool(routes.releases_with_field(path, name))
    return value is False and routes.is_switch(path, name)


def _target(path: str, query: str) -> str:
    return f"{quote(path)}?{query}" if query else quote(path)


def _as_text(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)


def _method(route: Route, wants_body: bool) -> str:
    preferred = ("POST", "PUT", "GET") if wants_body else ("GET", "POST", "PUT")
    return next((method for method in preferred if method in route.methods), route.methods[0])


def _checked_route(route: object) -> str:
    if not isinstance(route, str) or not route.isprintable() or "://" in route.partition("?")[0]:
        raise refusal("invalid", "route", "route must be a path, such as '/flush_cache'.")
    return "/" + route.lstrip("/")


def routes_in_schema(schema: Any) -> dict[str, Route]:
    """The routes that a running server reports in its OpenAPI schema."""
    if not isinstance(schema, dict):
        return {}
    models = schema.get("components", {}).get("schemas", {})
    found = {}
    for path, operations in schema.get("paths", {}).items():
        fields: dict[str, RequestFieldRecord] = {}
        for operation in operations.values():
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
            fields.update({name: {} for name in _properties(body.get("schema", {}), models)})
            for parameter in operation.get("parameters", ()):
                if parameter["in"] == "query":
                    fields[parameter["name"]] = {"in": "query"}
        methods = tuple(method.upper() for method in operations)
        # A handler that reads the body itself declares no fields.
        found[path] = Route(path, methods, key="api", fields=fields, takes_any_field=not fields)
    return found


def _properties(model: dict[str, Any], models: dict[str, Any]) -> Iterator[str]:
    if "$ref" in model:
        yield from _properties(models.get(model["$ref"].rpartition("/")[2], {}), models)
    for choice in (*model.get("anyOf", ()), *model.get("allOf", ())):
        yield from _properties(choice, models)
    yield from model.get("properties", ())


def check_token_ids(name: str, ids: object, vocabulary: float = math.inf) -> None:
    """For one prompt or a batch. An id outside the vocabulary would end the scheduler."""
    if not isinstance(ids, (list, tuple)) or not ids:
        return
    if not isinstance(ids[0], int):
        for row in ids:
            check_token_ids(name, row, vocabulary)
        return
    with suppress(TypeError):  # SGLang refuses a list that mixes ids with other things
        for token in (min(ids), max(ids)):
            if not 0 <= token < vocabulary:
                message = f"{name} has {token}, which is no token of the model. Remove any labels."
                raise refusal("invalid", name, message)
