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
        if use.is_a_method:
            problems = list(_outside_a_session(use, target))
        elif use.path in catalogued:
            problems = list(_problems(use, target))
        elif use.sent_by in to_sglang:
            message = (
                f"No SGLang release has the route {use.path}, so the answer will be 404. "
                f"If your SGLang is patched to have it, add {use.path[1:]} to passthrough."
            )
            problems = [("warning", message, None)]
        else:
            continue
        for severity, message, replacement in problems:
            yield Diagnostic(
                use.position, severity, "route", message, replacement, branch=use.branch
            )


def _problems(use: RouteUse, target: Target) -> Iterator[tuple[Severity, str, str | None]]:
    path, release = use.path, target.release
    known = routes.routes_of(release.basis)
    if path not in known:
        # A short name such as /stats may well be another server's.
        if "_" in path and not any(other in known for other in use.alternatives):
            spans = catalogue.spans(routes.releases_with_route(path))
            message = f"{release} has no route {path}, and will answer 404. It exists on {spans}."
            yield "error", message, routes.REPLACEMENTS.get(path)
        return
    if known[path].key == "admin":
        message = (
            f"{release} answers 403 on {path}, unless the server has an admin_api_key and the "
            "request sends it. sglang_compat.launch and connect do that."
        )
        yield "warning" if target.project.declared.has_admin_key else "error", message, None
    yield from _outside_a_session(use, target)


def _outside_a_session(use: RouteUse, target: Target) -> Iterator[tuple[Severity, str, str | None]]:
    release = target.release
    needs_one = use.path in (FROM_TENSOR, FROM_GROUP) and _BEGIN in routes.routes_of(release.basis)
    if needs_one and not target.project.declared.begins_weight_updates:
        message = f"{release} answers 400 on {use.path}, unless {_BEGIN} comes first."
        if use.is_a_method:
            message = f"On {release}, {use.path[1:]} fails unless {_BEGIN[1:]} comes first."
        is_a_guess = use.is_a_method and use.sent_by
        yield "warning" if is_a_guess else "error", message, routes.REPLACEMENTS[_BEGIN]
