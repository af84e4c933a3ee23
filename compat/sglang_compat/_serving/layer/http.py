"""The layer's part in the HTTP app: its own routes, and the translation of request bodies.

That must come before SGLang's handlers, which drop the fields that they do not know.
"""

from __future__ import annotations

import json
import re
from functools import cache, partial
from typing import TYPE_CHECKING, Any, get_args, get_type_hints
from urllib.parse import parse_qs

from ..._base.errors import CompatError, refusal
from ..._client.fields import Selector
from ..._client.translation.requests import Translator, layer_takes
from ..._client.updates.with_layer import LAYER_ROUTE, STEP_QUERY, STEP_ROUTE, Step
from ..._releases import fields as table
from ..._releases import get_release, routes
from ..._runtime.inspection import parameters
from .fields import Fields
from .messages import SELECTOR_IN_SCOPE

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

_ROUTES = {route for row in table.RENAMED_FIELDS for route in row.routes}


class LayerMiddleware:
    def __init__(self, app: ASGIApp, server: Any) -> None:
        self._app, self._server, self._release = app, server, get_release()
        self._catalogued = routes.routes_of(self._release.basis)
        self._has_field = cache(self._declares)
        self._pattern_for = cache(self._names_to_find)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from starlette.requests import ClientDisconnect, Request
        from starlette.responses import JSONResponse

        manager: Any = getattr(self._server._global_state, "tokenizer_manager", None)
        layer = Fields.of(manager)
        if layer is None or scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request, route = (
            Request(scope, receive),
            scope["path"].removeprefix(scope.get("root_path", "")),
        )
        step: Any = parse_qs(scope["query_string"].decode("latin-1")).get(STEP_QUERY, [None])[0]
        try:
            app = self._app
            if route in _ROUTES:
                body = self._translated(layer, request, route, await request.body())
                receive = partial(_replay, [{"type": "http.request", "body": body}], receive)
            elif route == table.LOAD_ROUTE and route not in self._catalogued:
                app = JSONResponse([vars(load) for load in await manager.get_load()])
            elif (request.method, route) == ("GET", LAYER_ROUTE):
                app = JSONResponse({"repairs": 1, **({"layer": 1} if layer.updates else {})})
            elif layer.updates and (request.method, route) == ("POST", STEP_ROUTE) and step:
                fields = await request.json()
                if step not in get_args(Step) or not isinstance(fields, dict):
                    message = "The server does not know this step. Upgrade sglang-compat on it."
                    raise refusal("unsupported", "step", message)
                app = JSONResponse(await layer.updates.step(step, fields))
            await app(scope, receive, send)
        except ClientDisconnect:
            return
        except CompatError as error:  # most of SGLang's routes would answer 500, with no reason
            await JSONResponse({"error": {"message": str(error)}}, 400)(scope, receive, send)

    def _translated(self, layer: Fields, request: Request, route: str, body: bytes) -> bytes:
        """A body is parsed only if its bytes have a name that may need work."""
        translator = layer.translator(request)
        pattern = self._pattern_for(translator, route)
        if pattern is None or not pattern.search(body):
            return body
        try:
            given = json.loads(body)
        except ValueError:
            return body  # SGLang says what is wrong with it
        if not isinstance(given, dict):
            return body
        if route in table.OPENAI_ROUTES:
            translator.check(given)
        if layer.updates and route in table.UPDATED_MODEL.routes:
            fields = translator.renamed(route, given, layer_takes)
            request.scope[SELECTOR_IN_SCOPE] = _checked_selector(fields.get("selector"))
        else:
            fields = translator.renamed(route, given, self._has_field)
        if route == table.GENERATE:
            fields = translator.without_missing(route, fields, self._has_field)
        return body if fields == given else json.dumps(fields).encode()

    def _names_to_find(self, translator: Translator, route: str) -> re.Pattern[bytes] | None:
        names = {name for row in table.RENAMED_FIELDS if route in row.routes for name in row.names}
        if route == table.GENERATE:
            names |= routes.fields_of_any_release(route)
        names = {name for name in names if not self._has_field(route, name)}
        if route in table.OPENAI_ROUTES:
            names |= translator.checked_names
        choices = "|".join(map(re.escape, sorted(names)))
        # SGLang ignores these values, as it should. A router adds many such.
        is_empty = r"\s*:\s*(?:null|false)" if route == table.GENERATE else "(?!)"
        return re.compile(f'"(?:{choices})"(?!{is_empty})'.encode()) if names else None

    def _declares(self, route: str, name: str) -> bool:
        """The handler is asked too, since a patched or newer build has fields of its own."""
        if route in self._catalogued and name in self._catalogued[route].fields:
            return True
        if name.startswith(routes.SAMPLING_PREFIX):
            return True  # `Fields` checks these, for engines too
        handlers = (each for each in self._server.app.routes if getattr(each, "path", "") == route)
        bodies = (get_type_hints(each.endpoint).get("obj") for each in handlers)
        return any(isinstance(body, type) and name in parameters(body) for body in bodies)


def _checked_selector(selector: object) -> object:
    if selector not in (None, *get_args(Selector)):
        message = f"selector is {selector!r}. Choose from: {', '.join(get_args(Selector))}."
        raise refusal("invalid", "selector", message)
    return selector


async def _replay(unread: list[Message], receive: Receive) -> Message:
    return unread.pop() if unread else await receive()
