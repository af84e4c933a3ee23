"""Fields and sampling parameters that a release lacks, or does not apply as the source did."""

from __future__ import annotations

from collections.abc import Iterator

from ..._base.suggestions import did_you_mean, nearest
from ..._releases import catalogue, fields, routes
from ..facts import Item, Request
from ..findings import Diagnostic, Severity
from ..project import Target
from ..registry import check

_OPENAIS_NAMES = {"max_tokens": "max_new_tokens", "seed": "sampling_seed"}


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
