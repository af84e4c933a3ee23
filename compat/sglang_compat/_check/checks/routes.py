"""HTTP routes that a release does not have, or answers only under a new condition."""

from __future__ import annotations

from collections.abc import Iterator

from ..._releases import catalogue, routes
from ..._releases.fields import FROM_GROUP, FROM_TENSOR
from ..facts import Program, RouteUse
from ..findings import Diagnostic, Severity
from ..project import Target
from ..registry import check

_BEGIN = "/begin_weight_update"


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
    needs_a_session = path in (FROM_TENSOR, FROM_GROUP) and _BEGIN in known
    if needs_a_session and not target.project.declared.begins_weight_updates:
        message = f"{release} answers 400 on {path}, unless {_BEGIN} comes first."
        if use.is_a_method:
            message = f"On {release}, {path[1:]} fails unless {_BEGIN[1:]} comes first."
        is_a_guess = use.is_a_method and use.sent_by
        yield "warning" if is_a_guess else "error", message, routes.REPLACEMENTS[_BEGIN]
