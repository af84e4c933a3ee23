"""Environment variables that a release rejects, renames or does not read."""

from __future__ import annotations

from collections.abc import Iterator

from ..._options.rules import RULES, setting_of
from ..._options.rules.setting import is_variable
from ..._releases import Release, catalogue
from ..._releases.variable_aliases import is_alias
from ..conditions import in_branch
from ..facts import Item, Program, Unchecked, Variable
from ..findings import Diagnostic, Option, Rewrite, Severity
from ..options.mismatches import CHANGES, Verdict, verdicts
from ..options.spelling import advice_for_variable
from ..project import Target
from ..registry import check

_PORTABLE = "sglang_compat.apply_env translates it at run time."


@check("variable", on=Program)
def check_variables(program: Program, target: Target) -> Iterator[Diagnostic | Unchecked]:
    """Each is judged alone, since the ones in a file need not be set at the same time."""
    if program.uses_this_library:
        return
    together: dict[object, list[Item]] = {}
    for item, only_for in program.all(Variable):
        if item.name in target.passthrough:
            continue
        if only_for is not None:
            together.setdefault((only_for, setting_of(item.name)), []).append(item)
        for found in _check(item, target):
            if isinstance(found, Diagnostic):
                yield from in_branch(found, item.branch, target.release)
            else:
                yield found
    for items in together.values():
        yield from _conflicts(items, target)


def _conflicts(items: list[Item], target: Target) -> Iterator[Diagnostic]:
    """Among the variables that are set for one command."""
    values, last = {item.name: item.value for item in items}, items[-1]
    if len(values) < 2:
        return
    for verdict in verdicts(values, target.release, target.source, as_variables=True):
        if verdict.kind == "conflict":
            message = f"{verdict.reason} Otherwise one of them is silently lost."
            conflict = Diagnostic(last.place.position, "error", "conflict", message)
            yield from in_branch(conflict, last.branch, target.release)


def _check(item: Item, target: Target) -> Iterator[Diagnostic | Unchecked]:
    name, release = item.name, target.release
    position = (item.name_place or item.place).position
    catalogued = catalogue.table("variables")
    with_new_prefix = name.replace("SGL_", "SGLANG_", 1)
    if name not in RULES and name not in catalogued and with_new_prefix not in catalogued:
        return
    found = verdicts({name: item.value}, release, target.source, as_variables=True)
    if not found and (message := _unread(name, target)):
        yield Diagnostic(position, "warning", "unsupported", message)
    for verdict in found:
        if verdict.kind == "dynamic" and release.reads(name):
            yield "option(s) whose value is only known at run time"
            continue
        severity, message = _effect(name, verdict, release)
        if not release.rejects(name) and name in target.project.declared.read_variables:
            severity = "warning"
        if verdict.kind not in CHANGES:
            unknown = (
                f"The replacement depends on its value; see: sglang-compat explain {name}. "
                f"{_PORTABLE}"
            )
            yield Diagnostic(
                position, severity, verdict.kind, f"{message} {verdict.reason or unknown}"
            )
            continue
        if verdict.reason:
            message += f" Reason: {verdict.reason}."
        lock = "" if verdict.exact else "the replacement is not exact"
        if name in target.project.declared.used_variables:
            lock = "other code uses it"
        rewrite = Rewrite((Option(name, item.value, name, item),), verdict.new, release, None, lock)
        advice = advice_for_variable(verdict.new)
        yield Diagnostic(position, severity, verdict.kind, message, advice, rewrite)


def _effect(name: str, verdict: Verdict, release: Release) -> tuple[Severity, str]:
    if release.rejects(name):
        return "error", f"{release} raises an error at start-up if {name} is set."
    if verdict.kind == "dropped" and verdict.exact:
        return "warning", f"{name} has no effect on {release}, which does no harm."
    if release.reads(name):
        if verdict.kind in CHANGES or release.checks_variables:
            return "error", f"{release} fails on this value of {name}, or silently misreads it."
        return "warning", f"{release} uses its default in place of this value of {name}."
    if is_alias(name, release):
        return "warning", f"{name} is deprecated in {release}, and still works."
    has_an_heir = any(
        is_variable(other) and release.reads(other) for other in setting_of(name).names
    )
    if verdict.kind == "dynamic" and not has_an_heir:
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
