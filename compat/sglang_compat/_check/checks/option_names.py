"""Names of options in a table, from which a program may make its keywords."""

from __future__ import annotations

from collections.abc import Iterator

from ..._options.rules import setting_of
from ..._releases import catalogue
from ..facts import Keywords, Program, Quoted
from ..findings import Diagnostic
from ..project import Target
from ..registry import check


@check("option-name", on=Program)
def check_option_names(program: Program, target: Target) -> Iterator[Diagnostic]:
    if not any(each.has_computed_keys for each in program.all(Keywords)):
        return
    release, names = target.release, {each.name for each in program.all(Quoted)}
    for name, position, branch in program.all(Quoted):
        having = catalogue.releases_with("fields", name)
        heirs = [other for other in setting_of(name).names if other in release]
        is_gone = having and "_" in name and name not in release and name not in target.passthrough
        if is_gone and names.isdisjoint(heirs):
            message = (
                f"{release} has no option {name}, and this file computes keywords for SGLang. If "
                f"this is one, the call raises TypeError. It exists on {catalogue.spans(having)}; "
                f"see: sglang-compat explain {name}."
            )
            yield Diagnostic(position, "warning", "unknown", message, branch=branch)
