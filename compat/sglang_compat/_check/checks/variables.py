"""Environment variables that a release rejects, renames or does not read."""

from __future__ import annotations

from collections.abc import Iterator

from ..._options.rules import RULES, setting_of
from ..._releases import Release, catalogue
from ..._releases.variable_aliases import is_alias
from ..facts import Item, Program, TranslatesVariables, Variable
from ..findings import Diagnostic, Option, Rewrite, Severity, not_checked
from ..options.mismatches import (
    CHANGES,
    OVERLAP_VARIABLE,
    UNKNOWN_VALUE,
    Mismatch,
    mismatches,
    variable_decides_on_overlap,
)
from ..options.spelling import advice_for_variable
from ..project import Target
from ..registry import check

_DEPENDS = (
    "The replacement depends on its value; see: sglang-compat explain {}. "
    "sglang_compat.apply_env translates it at run time."
)


@check("variable", on=Program)
def check_variables(program: Program, target: Target) -> Iterator[Diagnostic]:
    """Each is judged alone, since the ones in a file need not be set at the same time."""
    for item in () if program.all(TranslatesVariables) else program.all(Variable):
        if item.name not in target.passthrough:
            yield from (found._replace(branch=item.branch) for found in _check(item, target))


def _check(item: Item, target: Target) -> Iterator[Diagnostic]:
    name, release = item.name, target.release
    position = (item.name_place or item.place).position
    catalogued = catalogue.table("variables")
    with_new_prefix = name.replace("SGL_", "SGLANG_", 1)
    if name not in RULES and name not in catalogued and with_new_prefix not in catalogued:
        return
    found = mismatches({name: item.value}, release, target.source)
    if not found and (message := _unread(name, target)):
        yield Diagnostic(position, "warning", "unsupported", message)
    for mismatch in found:
        if mismatch.kind == "dynamic" and release.reads(name):
            yield not_checked(position, UNKNOWN_VALUE)
            continue
        severity, message = _effect(name, mismatch, release)
        if not release.rejects(name) and name in target.project.declared.read_variables:
            severity = "warning"
        if mismatch.kind not in CHANGES:
            message += f" {mismatch.reason or _DEPENDS.format(name)}"
            yield Diagnostic(position, severity, mismatch.kind, message)
            continue
        if mismatch.reason:
            message += f" Reason: {mismatch.reason}."
        if mismatch.new == {name: item.value}:
            yield Diagnostic(position, "warning", mismatch.kind, message)
            continue
        objection = "" if mismatch.exact else "the replacement is not exact"
        if name in target.project.declared.used_variables:
            objection = "other code uses it"
        # Without it, the next run would take overlap to have been off, and turn it off.
        if name == OVERLAP_VARIABLE and variable_decides_on_overlap({}, release, target.source):
            objection = f"{target.source} needs it, and the files are still written for that"
        old, advice = Option(name, item.value, name, item), advice_for_variable(mismatch.new)
        rewrite = Rewrite((old,), mismatch.new, release, None, objection)
        yield Diagnostic(position, severity, mismatch.kind, message, advice, rewrite)


def _effect(name: str, mismatch: Mismatch, release: Release) -> tuple[Severity, str]:
    if release.rejects(name):
        return "error", f"{release} raises an error at start-up if {name} is set."
    if mismatch.kind == "dropped" and mismatch.exact:
        return "warning", f"{name} has no effect on {release}, which does no harm."
    if release.reads(name):
        if mismatch.kind in CHANGES or release.checks_variables:
            return "error", f"{release} fails on this value of {name}, or silently misreads it."
        return "warning", f"{release} uses its default in place of this value of {name}."
    if is_alias(name, release):
        return "warning", f"{name} is deprecated in {release}, and still works."
    has_an_heir = any(map(release.reads, setting_of(name).names))
    if mismatch.kind == "dynamic" and not has_an_heir:
        return "warning", f"{release} does not read {name}, so some values are silently lost."
    return "error", f"{release} does not read {name}, so the setting is silently lost."


def _unread(name: str, target: Target) -> str:
    release, readers = target.release, catalogue.readers(name)
    if release.reads(name) or not readers or is_alias(name, release):
        return ""
    if name in target.project.declared.read_variables:
        return ""
    return (
        f"{release} does not read {name}, so it has no effect. It is read on "
        f"{catalogue.spans(readers)}."
    )
