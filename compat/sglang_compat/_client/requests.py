"""Fits a request to one server's release. SGLang silently ignores a field that it does not know."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, urlencode

from .._base.errors import CompatError, Problem, ServerError, error_for, refusal
from .._base.suggestions import did_you_mean, in_no_release, nearest
from .._releases import catalogue, get_release, routes
from .._releases.fields import EXPERTS_ARE_A_TENSOR, GENERATE, LOAD_ROUTE, OPENAI_ROUTES
from .._releases.routes import SAMPLING_PREFIX, Route
from .translation.replies import Replies, Vocabulary
from .translation.requests import CLIENT_HEADER, SAMPLING, Translator, layer_takes

# With one of these, some models mark its places in the prompt with ids of their own.
MEDIA_FIELDS = ("image_data", "video_data", "audio_data")


class Request(NamedTuple):
    method: str
    target: str
    payload: object
    as_admin: bool
    headers: Mapping[str, str] = {}
    call: str = ""  # our method, if it only borrows the route

    @property
    def name(self) -> str:
        """For errors."""
        return self.call or self.target.partition("?")[0]


class Build(NamedTuple):
    """What a running server tells of itself."""

    has_layer: bool  # it checks updates, and keeps their state
    has_repairs: bool  # of aborts and penalties; some of our servers have only these
    routes: Mapping[str, Route]  # as it reports them; that can be turned off
    options: dict[str, Any]  # use only those that cannot change while it runs


class Requests:
    """The catalogue answers first. A patched or newer build is asked for its own schema."""

    def __init__(
        self,
        version: str,
        build: Build,
        written_for: str | None,
        own_generate_fields: Container[str],
    ) -> None:
        self._release, self._is_published = get_release(version), version in catalogue.positions()
        self.has_layer, has_repairs, self._reported, self.options = build
        self._written_for = get_release(written_for) if written_for else None
        self._own_generate_fields = own_generate_fields
        self._translator = Translator(
            self._release, self._written_for, self.options.get, has_repairs
        )
        # Whether an abort with the `rid` that was sent reaches every answer.
        self.aborts_by_rid = has_repairs and (self.options.get("tokenizer_worker_num") or 1) == 1
        self._catalogued = routes.routes_of(self._release.basis)

    def has_route(self, path: str) -> bool:
        if self.has_layer and path == LOAD_ROUTE:
            return True
        return path in self._catalogued or path in self._reported

    def has_field(self, path: str, name: str) -> bool:
        if self.has_layer and layer_takes(path, name):
            return True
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
        if not self.has_route(path) and routes.releases_with_route(path):
            raise self._missing_route(path)
        known = self._catalogued.get(path) or self._reported.get(path)
        if known is None:  # the server's answer will tell
            chosen = method or ("GET" if payload is None else "POST")
            return Request(chosen, _target(given, query), payload, as_admin=False)
        in_query: dict[str, object] = self._accepted(path, dict(parse_qsl(query)))
        if isinstance(payload, Mapping):
            payload = self._accepted(path, self._translated_fields(path, payload))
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
        headers = {CLIENT_HEADER: self._written_for.basis if self._written_for else ""}
        return Request(chosen, _target(given, query), payload, as_admin, headers)

    def translated(self, request: Request, reply: Any) -> Any:
        """Every reply passes here, and every chunk of a stream once it is cut."""
        fields = request.payload
        if self.has_layer or request.target != GENERATE or not isinstance(fields, Mapping):
            return reply
        fields = self._translator.with_preferred(fields)
        replies = Replies(self._release, self._written_for, fields, Vocabulary())
        for index, answer in enumerate(reply if isinstance(reply, list) else [reply]):
            if isinstance(answer, dict) and "meta_info" in answer:
                count = answer["meta_info"].get("completion_tokens")
                is_first = not fields.get("stream") or len(answer["output_ids"]) == count
                replies.translate(answer, index, has_prompt=is_first)
        return reply

    def _translated_fields(self, path: str, fields: Mapping[str, Any]) -> dict[str, Any]:
        if path == GENERATE:
            self._translator.check(self._translator.with_preferred(fields), by_layer=self.has_layer)
        elif path in OPENAI_ROUTES:  # these give each sampling parameter a value of their own
            self._translator.check(fields)
        loses_experts = self._release.has(EXPERTS_ARE_A_TENSOR) and not self.has_layer
        wants_experts = fields.get("return_routed_experts")
        if wants_experts and loses_experts and self.options.get("skip_tokenizer_init"):
            message = (
                f"Without a tokenizer, {self._release} cannot put routed experts into JSON. "
                "Remove skip_tokenizer_init from the server, or start it with sglang-compat."
            )
            raise refusal("unsupported", "return_routed_experts", message)
        return self._translator.renamed(path, fields, self.has_field)

    @contextmanager
    def explaining(self, request: Request) -> Iterator[None]:
        """Names the cause of a failure for which SGLang gives none."""
        try:
            yield
        except ServerError as error:
            path = request.name
            is_missing = error.status == 404 and routes.declared_path(path) not in self._catalogued
            # Some removed routes stay in the schema, to answer 404.
            if is_missing and (routes.releases_with_route(path) or path not in self._reported):
                raise self._missing_route(path) from None
            if error.status in (400, 500) and path == GENERATE:
                self._refuse_unknown_sampling(request.payload)
            raise

    def _refuse_unknown_sampling(self, payload: object) -> None:
        """Only after a failure, since a patch may add them. Most releases do not say why."""
        given = payload.get(SAMPLING) if isinstance(payload, Mapping) else None
        items = given if isinstance(given, list) else [given]
        mappings = [item for item in items if isinstance(item, Mapping)]
        names = {f"{SAMPLING_PREFIX}{name}" for params in mappings for name in params}
        unknown = names - self._catalogued[GENERATE].fields.keys()
        if unknown and self._is_published:
            raise error_for(self._unknown_field(GENERATE, name) for name in unknown)

    def _missing_route(self, path: str) -> CompatError:
        if having := routes.releases_with_route(path):
            remedy = f"It exists in {catalogue.spans(having)}."
            if path in routes.REPLACEMENTS:
                remedy += f" Use {routes.REPLACEMENTS[path]}, which works on every release."
            return refusal("unsupported", path, f"{self._release} has no route {path}. {remedy}")
        return error_for([in_no_release("route", path, nearest(path, self._catalogued))])

    def _accepted(self, path: str, fields: Mapping[str, object]) -> dict[str, object]:
        accepted = self._translator.without_missing(path, fields, self._takes)
        if unknown := [name for name in accepted if not self._takes(path, name)]:
            raise error_for(self._unknown_field(path, name) for name in unknown)
        return accepted

    def _takes(self, path: str, name: str) -> bool:
        if path == GENERATE and name in self._own_generate_fields:
            return True
        if name.startswith(SAMPLING_PREFIX):
            return name in self._catalogued[path].fields
        return self.has_field(path, name)

    def _unknown_field(self, path: str, name: str) -> Problem:
        known = self._catalogued.get(path) or self._reported[path]
        if f"{SAMPLING_PREFIX}{name}" in known.fields:
            hint = f" Put it in {SAMPLING}."
        else:
            hint = did_you_mean(nearest(name, known.fields))
        message = f"{path} has no field {name}, on this server or on any release.{hint}"
        return Problem("unknown", (name,), message)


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
