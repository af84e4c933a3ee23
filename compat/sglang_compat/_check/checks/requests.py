"""Routes, request fields and reply keys that a release lacks, or treats in another way."""

from __future__ import annotations

from collections.abc import Iterator

from ..._base.suggestions import did_you_mean, nearest
from ..._releases import catalogue, fields, routes
from ..facts import Item, Program, Quoted, Request, RouteUse
from ..findings import Diagnostic, Severity
from ..project import Target
from ..readers.vocabulary import REPLY_KEYS
from ..registry import check

_BEGIN = "/begin_weight_update"
_OPENAIS_NAMES = {"max_tokens": "max_new_tokens", "seed": "sampling_seed"}


@check("route", on=Program)
def check_routes(program: Program, target: Target) -> Iterator[Diagnostic]:
    uses, catalogued = program.all(RouteUse), catalogue.table("routes")
    to_sglang = {use.sent_by for use in uses if use.path in catalogued and "_" in use.path} - {""}
    for use in uses:
        if use.path[1:] in target.passthrough:
            continue
        for severity, message, instead in _problems(use, use.sent_by in to_sglang, target):
            yield Diagnostic(use.position, severity, "route", message, instead, branch=use.branch)


def _problems(
    use: RouteUse, is_to_sglang: bool, target: Target
) -> Iterator[tuple[Severity, str, str | None]]:
    path, release = use.path, target.release
    known, having = routes.routes_of(release.basis), routes.releases_with_route(path)
    if not having and is_to_sglang:
        message = f"No SGLang release has the route {path}, so the answer will be 404."
        patched = f"If your SGLang is patched to have it, add {path[1:]} to passthrough."
        yield "warning", f"{message} {patched}", None
    # A short name such as /stats may well be another server's.
    if having and "_" in path and known.keys().isdisjoint((path, *use.alternatives)):
        spans = catalogue.spans(having)
        message = f"{release} has no route {path}, and will answer 404. It exists on {spans}."
        yield "error", message, routes.REPLACEMENTS.get(path)
    if path in known and known[path].key == "admin" and not use.is_a_method:
        message = (
            f"{release} answers 403 on {path}, unless the server has an admin_api_key and the "
            "request sends it. sglang_compat.launch and connect do that."
        )
        yield "warning" if target.project.declared.has_admin_key else "error", message, None
    needs_a_session = path in (fields.FROM_TENSOR, fields.FROM_GROUP) and _BEGIN in known
    if needs_a_session and not target.project.declared.begins_weight_updates:
        message = f"{release} answers 400 on {path}, unless {_BEGIN} comes first."
        if use.is_a_method:
            message = f"On {release}, {path[1:]} fails unless {_BEGIN[1:]} comes first."
        is_a_guess = use.is_a_method and use.sent_by
        yield "warning" if is_a_guess else "error", message, routes.REPLACEMENTS[_BEGIN]


@check("request-field", on=Request)
def check_request(request: Request, target: Target) -> Iterator[Diagnostic]:
    route = routes.routes_of(target.release.basis).get(request.path)
    if route is None or route.takes_any_field:
        return
    for item in request.items:
        name = item.name.removeprefix(routes.SAMPLING_PREFIX)
        if name in target.passthrough:
            continue
        if item.name in route.fields:
            problems = _faults(name, item.value, target)
        else:
            problems = _missing(item, request, route, target)
        for severity, message in problems:
            if severity == "error" and not request.is_certain:
                severity, message = "warning", f"{message} But other code may change it first."
            yield Diagnostic(item.place.position, severity, "field", message, branch=item.branch)


def _missing(
    item: Item, request: Request, route: routes.Route, target: Target
) -> Iterator[tuple[Severity, str]]:
    release, name = target.release, item.name.removeprefix(routes.SAMPLING_PREFIX)
    having = routes.releases_with_field(route.path, item.name)
    elsewhere = f" It exists on {catalogue.spans(having)}." if having else ""
    if name != item.name:
        known = [field.partition(".")[2] for field in route.fields]
        hint = elsewhere or did_you_mean(_OPENAIS_NAMES.get(name) or nearest(name, known))
        yield "error", f"{release} has no sampling parameter {name}. The request will fail.{hint}"
        return
    rows = (row for row in fields.RENAMED_FIELDS if route.path in row.routes and name in row.names)
    heirs = [(each, row.note) for row in rows for each in row.names if each in route.fields]
    message = f"{route.path} has no field {name} on {release}, so its value is lost."
    if having and not heirs and item.value not in (None, False):
        yield "warning", message + elsewhere
    for heir, note in heirs:
        if all(other.name != heir for other in request.items):
            # Most callers ask for the models that are updated anyway.
            severity: Severity = "warning" if name in fields.UPDATED_MODEL.names else "error"
            yield severity, f"{message} Send {heir}{f': {note}' if note else ''}."


def _faults(name: str, value: object, target: Target) -> Iterator[tuple[Severity, str]]:
    release, source = target.release, target.source
    for row in (*fields.IGNORED_FIELDS, *fields.LAGGING_FIELDS):
        if row.name != name or value in (None, row.neutral):
            continue
        if release.has(row.fault) != source.has(row.fault):
            faulty = release if release.has(row.fault) else source
            message = f"{name} gives other replies on {release} than on {source}."
            yield "warning", f"{message} On {faulty}, {row.fault.what}."
        elif release.has(row.fault) and row in fields.IGNORED_FIELDS:
            yield "warning", f"{release} accepts {name} and ignores it."


@check("reply-key", on=Program)
def check_reply_keys(program: Program, target: Target) -> Iterator[Diagnostic]:
    """Nothing if the program tries the release's own name too."""
    names = {each.name for each in program.all(Quoted)}
    for name, position, branch in program.all(Quoted):
        sent = [key.name for key in REPLY_KEYS.get(name, ()) if target.release.has(key.sent)]
        if name in REPLY_KEYS and names.isdisjoint(sent):
            message = (
                f"A reply of {target.release} has no {name} in its meta_info, so reading it gives "
                "the default or raises KeyError. sglang_compat.connect gives every release's names."
            )
            heir = next(iter(sent), None)
            yield Diagnostic(position, "warning", "field", message, heir, branch=branch)
