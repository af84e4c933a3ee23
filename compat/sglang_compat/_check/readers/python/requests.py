"""Routes, and what is sent to them: by HTTP, or by calling an engine."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from ...._releases import catalogue
from ...._releases.fields import FROM_GROUP, FROM_TENSOR, GENERATE
from ...._releases.routes import SAMPLING_PREFIX
from ...facts import EXPANDED, Item, Request, RouteUse
from ..fragments import Fragment, Unseen
from ..vocabulary import route_in
from .context import Context, Imported, Route, Value
from .source import last_name, outline_of, text_of

_LAST_PART = re.compile(rf"(?<={EXPANDED})/[a-z]+(_[a-z]+)+$")
_SENDS = re.compile(r"request|(^|_)(post|endpoint)", re.IGNORECASE)
_OF_AN_ENGINE = re.compile(r"sglang\..*(Engine|TokenizerManager)\.\w+$")


def note_route(context: Context, node: ast.expr, beside: tuple[str, ...] = ()) -> Route | None:
    outline = outline_of(node)
    if "/" not in outline or not context.names_routes:
        return None
    last = _LAST_PART.search(outline[-80:]) if isinstance(node, ast.JoinedStr) else None
    route = route_in(outline) or (last[0] if last and outline.startswith("http") else None)
    if route is None:
        return None
    place = context.source.place(node)
    server = place.text.rpartition("/")[0] if last else ""
    context.note(RouteUse(route, place.position, context.branch, beside, server))
    return Route(route)


def note_call(context: Context, node: ast.Call, callee: Value, values: list[Value]) -> None:
    """`values` are those of its arguments, and then of its keywords."""
    function = last_name(node.func)
    names = [*range(len(node.args)), *(keyword.arg for keyword in node.keywords)]
    given = dict(zip(names, values, strict=True))
    is_an_engine = isinstance(callee, Imported) and bool(_OF_AN_ENGINE.match(callee.path))
    may_be_one = callee is None and context.sglang_imports and isinstance(node.func, ast.Attribute)
    if route := _route_of(context, node, values):
        bodies = [value for name, value in given.items() if name != "headers"]
        for body in bodies:
            _note_request(context, route, body, "", is_sglangs=True)
    elif (is_an_engine or may_be_one) and function in ("generate", "async_generate"):
        sampling = given.get("sampling_params", given.get(1) if is_an_engine else None)
        _note_request(context, GENERATE, sampling, SAMPLING_PREFIX, is_sglangs=is_an_engine)
    elif (is_an_engine or may_be_one) and f"/{function}" in (FROM_TENSOR, FROM_GROUP):
        use = RouteUse(f"/{function}", context.source.position(node), context.branch)
        sent_by = "" if is_an_engine else function
        context.note(use._replace(sent_by=sent_by, is_a_method=True))


def _route_of(context: Context, node: ast.Call, values: list[Value]) -> str | None:
    """A helper may get the route's name alone, as in `self._request("flush_cache")`."""
    function, text = last_name(node.func), text_of(node.args[0]) if node.args else None
    if text and re.fullmatch(r"/?[a-z]+(_[a-z]+)+", text) and _SENDS.search(function):
        route, position = f"/{text.lstrip('/')}", context.source.position(node.args[0])
        if route != text or route not in catalogue.table("routes"):  # else it is noted as a string
            context.note(RouteUse(route, position, context.branch, sent_by=function))
        return route
    return next((value.path for value in values if isinstance(value, Route)), None)


def _note_request(context: Context, path: str, body: Value, prefix: str, is_sglangs: bool) -> None:
    if isinstance(body, Fragment) and body.is_dict:
        parts = list(_parts(context, body, prefix))
        removed = {part.removes for part in parts if isinstance(part, Unseen)}
        items = [part for part in parts if isinstance(part, Item)]
        kept = tuple(item for item in items if item.name.rpartition(".")[2] not in removed)
        is_certain = is_sglangs and len(items) == len(parts)
        context.note(Request(path, kept, context.branch, is_certain))


def _parts(context: Context, body: Fragment, prefix: str) -> Iterator[object]:
    for part, _ in body.flattened(context.branch):
        yield part._replace(name=prefix + part.name) if isinstance(part, Item) else part
        if isinstance(part, Item) and not prefix and part.place in context.sampling_params:
            yield from _parts(context, context.sampling_params[part.place], SAMPLING_PREFIX)
