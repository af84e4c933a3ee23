"""Translates the body of an HTTP request, before SGLang drops the fields that it does not know."""

from __future__ import annotations

import json
import re
from functools import cache, partial
from typing import TYPE_CHECKING, Any, get_args, get_type_hints

from ..._base.errors import CompatError, refusal
from ..._client.fields import Selector
from ..._client.translation.requests import Translator, layer_takes
from ..._releases import fields as table
from ..._releases import get_release, routes
from ..._runtime.inspection import parameters
from .fields import Fields
from .messages import SELECTOR_IN_SCOPE

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

_ROUTES = {route for row in table.RENAMED_FIELDS for route in row.routes}


class TranslatedBodies:
    """A body is parsed only if its bytes have a name that may need work."""

    def __init__(self, app: ASGIApp, server: Any) -> None:
        self._app, self._server, self._release = app, server, get_release()
        self._catalogued = routes.routes_of(self._release.basis)
        self._has_field = cache(self._declares)
        self._pattern_for = cache(self._names_to_find)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from starlette.requests import ClientDisconnect, Request
        from starlette.responses import JSONResponse

        manager: Any = getattr(self._server._global_state, "tokenizer_manager", None)
        fields = Fields.of(manager) if scope["type"] == "http" else None
        route = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        app = self._app
        if fields and route == table.LOAD_ROUTE and route not in self._catalogued:
            app = JSONResponse([vars(load) for load in await manager.get_load()])
        elif fields and route in _ROUTES:
            request = Request(scope, receive)
            try:
                body = self._translated(fields, request, route, await request.body())
                receive = partial(_replay, [{"type": "http.request", "body": body}], receive)
            except ClientDisconnect:
                return
            except CompatError as error:
                app = JSONResponse({"error": {"message": str(error)}}, 400)
        await app(scope, receive, send)

    def _translated(self, layer: Fields, request: Request, route: str, body: bytes) -> bytes:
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
        if layer.guards_updates and route in table.UPDATED_MODEL.routes:
            fields = self._with_choice_of_models(translator, request, route, given)
        else:
            fields = translator.renamed(route, given, self._has_field)
        if route == table.GENERATE:
            fields = translator.without_missing(route, fields, self._has_field)
        return body if fields == given else json.dumps(fields).encode()

    def _with_choice_of_models(
        self, translator: Translator, request: Request, route: str, given: dict[str, Any]
    ) -> dict[str, Any]:
        fields = translator.renamed(route, given, layer_takes)
        selector = request.scope[SELECTOR_IN_SCOPE] = fields.get("selector")
        if selector not in (None, *get_args(Selector)):
            message = f"selector is {selector!r}. Choose from: {', '.join(get_args(Selector))}."
            raise refusal("invalid", "selector", message)
        return fields

    def _names_to_find(self, translator: Translator, route: str) -> re.Pattern[bytes] | None:
        names = set(self._missing_names(route))
        if route in table.OPENAI_ROUTES:
            names |= translator.checked_names
        choices = "|".join(map(re.escape, sorted(names)))
        # SGLang ignores these values, as it should. A router adds many such.
        is_empty = r"\s*:\s*(?:null|false)" if route == table.GENERATE else "(?!)"
        return re.compile(f'"(?:{choices})"(?!{is_empty})'.encode()) if names else None

    def _missing_names(self, route: str) -> list[str]:
        names = {name for row in table.RENAMED_FIELDS if route in row.routes for name in row.names}
        if route == table.GENERATE:
            names |= routes.fields_of_any_release(route)
        return [name for name in names if not self._has_field(route, name)]

    def _declares(self, route: str, name: str) -> bool:
        """The handler is asked too, since a patched or newer build has fields of its own."""
        if route in self._catalogued and name in self._catalogued[route].fields:
            return True
        if name.startswith(routes.SAMPLING_PREFIX):
            return True  # `Fields` checks these, for engines too
        handlers = (each for each in self._server.app.routes if getattr(each, "path", "") == route)
        bodies = (get_type_hints(each.endpoint).get("obj") for each in handlers)
        return any(isinstance(body, type) and name in parameters(body) for body in bodies)


async def _replay(unread: list[Message], receive: Receive) -> Message:
    return unread.pop() if unread else await receive()
