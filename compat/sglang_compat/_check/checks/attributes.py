"""Attributes of a `ServerArgs` and of a trainer's parsed flags, by name or by reflection."""

from __future__ import annotations

from collections.abc import Iterator

from ..._options.rules import RULES
from ..._releases import Release, catalogue, changes, long_names
from ..._releases.symbols import lookup
from ..facts import OptionUse, Reflection
from ..findings import Diagnostic, Severity
from ..project import Target
from ..registry import check

_INSTEAD = {
    "dataclasses.fields": "sglang_compat.get_release().fields",
    "__dataclass_fields__": "sglang_compat.get_release().fields",
    "dataclasses.asdict": "sglang_compat.options_of(args)",
    "dataclasses.astuple": "sglang_compat.options_of(args)",
    "dataclasses.replace": "sglang_compat.replace(args, ...)",
    "vars": "sglang_compat.options_of(args)",
    "__dict__": "sglang_compat.options_of(args)",
}


@check("option-attribute", on=OptionUse)
def check_option_use(use: OptionUse, target: Target) -> Iterator[Diagnostic]:
    if use.name in target.passthrough:
        return
    release = target.release
    if use.holder in ("namespace", "parsed"):
        judged = _of_namespace(use, target)
    else:
        judged = _of_server_args(use, release)
    if judged:
        severity, message = judged
        yield Diagnostic(use.position, severity, "attribute", message, raises="AttributeError")


def _of_namespace(use: OptionUse, target: Target) -> tuple[Severity, str] | None:
    name, release = use.name, target.release
    stored_as = long_names().get(name, name)
    if release.has(changes.PARSER_KEEPS_LONG_NAMES):
        stored_as = next((long for long, short in long_names().items() if short == name), name)
    has_flag = long_names().get(name, name) in release.on_command_line
    if stored_as == name and (has_flag or name not in catalogue.table("fields")):
        return None
    declared, prefix = target.project.declared, "sglang_" if use.holder == "namespace" else ""
    if declared.has_flag(f"{prefix}{name}".replace("_", "-")) or target.translates("sglang-"):
        return None
    message = (
        f"{release} has no flag for {name}, so flags made from SGLang's give no sglang_{name}."
    )
    if has_flag:
        is_its_own = use.access == "write" or name in declared.assigned_fields | declared.fields
        if is_its_own or not declared.uses_sglangs_parser:
            return None
        message = f"On {release}, SGLang's parser stores {prefix}{name} as {prefix}{stored_as}."
    advice = (
        f"{_heirs(name, release)} sglang_compat.add_arguments declares the flags of every release."
    )
    if use.access == "write":
        return "warning", f"{message} Setting it does not reach SGLang.{advice}"
    if use.access == "get":
        return "warning", f"{message} This silently gives the default.{advice}"
    severity: Severity = "warning" if name in declared.assigned_fields else "error"
    return severity, f"{message} Reading it will raise AttributeError.{advice}"


def _of_server_args(use: OptionUse, release: Release) -> tuple[Severity, str] | None:
    name, path = use.name, f"sglang.srt.server_args.ServerArgs.{use.name}"
    if name in release:
        return _of_field(use, release)
    if lookup.find(path, release.basis) is not None:
        return None
    is_option = name in catalogue.table("fields")
    working = catalogue.releases_with("fields", name) if is_option else lookup.releases_with(path)
    if not working or (use.access == "get" and not is_option):
        return None
    message = f"ServerArgs has no {name} on {release}; it has on {catalogue.spans(working)}."
    if use.access == "write":
        outcome = "Setting it silently does nothing"
        if release.has(changes.SERVER_ARGS_IS_READ_ONLY):
            outcome = "It may raise AttributeError, or else do nothing"
        advice = f"{_heirs(name, release)} Use sglang_compat.replace(args, {name}=...)."
        return "error", f"{message} {outcome}.{advice}"
    advice = ""
    if name in RULES:
        advice = f"{_heirs(name, release)} Use sglang_compat.resolved(args, {name!r})."
    if name == "override":
        advice = " Use sglang_compat.replace(args, ...)."
    if use.access == "get":
        return "warning", f"{message} This silently gives the default.{advice}"
    return "error", f"{message} It will raise AttributeError.{advice}"


def _of_field(use: OptionUse, release: Release) -> tuple[Severity, str] | None:
    name, keeps_input = use.name, release.has(changes.SERVER_ARGS_KEEPS_INPUT)
    if use.access == "write" and release.has(changes.SERVER_ARGS_IS_READ_ONLY):
        advice = f"Pass it to the constructor, or use sglang_compat.replace(args, {name}=...)."
        if use.holder == "running" or not keeps_input:
            message = f"Setting {name} on a ServerArgs will raise AttributeError on {release}."
            return "error", f"{message} {advice}"
        if use.holder == "any":
            message = f"On {release}, setting {name} raises AttributeError"
            return "warning", f"{message} once SGLang has used this ServerArgs. {advice}"
    if use.access == "read" and name in changes.COMPUTED_FIELDS and keeps_input:
        message = f"On {release}, {name} is silently None unless it was passed."
        advice = f"sglang_compat.resolved(args, {name!r}) gives the value that SGLang chose."
        return "warning", f"{message} {advice}"
    return None


def _heirs(name: str, release: Release) -> str:
    names = RULES[name].names if name in RULES else ()
    heirs = [other for other in names if other in release and other != name]
    return f" The setting is now in {', '.join(heirs[:4])}." if heirs else ""


@check("dataclass-use", on=Reflection)
def check_dataclass_use(use: Reflection, target: Target) -> Iterator[Diagnostic]:
    release = target.release
    if not release.has(changes.SERVER_ARGS_IS_A_STRUCT) or use.function not in _INSTEAD:
        return
    raises = "AttributeError" if use.function.startswith("__") else "TypeError"
    outcome = f"will raise {raises}"
    if use.function in ("vars", "__dict__"):
        raises, outcome = "", "silently leaves out the options"
    message = f"ServerArgs is not a dataclass on {release}, so {use.function} {outcome}."
    instead = _INSTEAD[use.function]
    yield Diagnostic(use.position, "error", "attribute", message, instead, raises=raises)
