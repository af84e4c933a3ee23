"""Writes options as the flags of one release."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..._base.errors import Problem, error_for
from ..._releases import FlagRecord, Release, catalogue, every_release, implied_flag
from ..rules import RULES
from ..rules.setting import Context, Values
from .flag_values import is_flag
from .settings import Outcome, translate_settings


def for_command_line(options: Values, release: Release) -> Outcome:
    """Rewrites the options that are still keywords of the release but no longer flags."""
    flagless = [name for name in options if name not in release.flags_of]
    if not any(name in RULES for name in flagless):
        return Outcome(dict(options), [], [])
    view = release.on_command_line
    plain = {name: options[name] for name in flagless if name not in RULES}
    ruled = {name: value for name, value in options.items() if name not in plain}
    outcome = translate_settings(Context(release=view, source=view, options=ruled, env=None))
    outcome.values.update(plain)
    return outcome


def write_argv(
    release: Release, verbatim: Mapping[str, list[str] | None], options: Values
) -> list[str]:
    """`verbatim` names the passthrough options, with their words if they came as flags."""
    own = {name: value for name, value in options.items() if name not in verbatim}
    values, _, problems = for_command_line(own, release)
    values.update({name: options[name] for name in options if name in verbatim})
    argv: list[str] = []
    for name, value in values.items():
        words = verbatim.get(name) or flag_words(name, value, release)
        if words is None and name in verbatim:
            words = _patched_flag(name, value)
        if words is None:
            problems.append(no_flag(name, value, release))
        argv += words or ()
    if problems:
        raise error_for(problems)
    return argv


def flag_words(name: str, value: object, release: Release) -> list[str] | None:
    """No words if leaving the flag out says it; None if nothing does."""
    for flag in release.flags_of.get(name, ()):
        words = _words_with(flag, release.table("flags")[flag], value)
        if words is not None:
            return words
    field = release.fields.get(name)
    plain = list(value) if isinstance(value, tuple) else value
    return [] if field and (plain is field.default or plain == field.default) else None


def _words_with(flag: str, record: FlagRecord, value: object) -> list[str] | None:
    nargs, parser = record.get("nargs"), record.get("parser")
    if nargs in (0, "?") and value is not None and value == record.get("const"):
        return [flag]
    if nargs == 0 or value is None:
        return None
    if nargs in (None, "?"):
        text = _text(value, parser)
        if text is None:
            return None
        return [f"{flag}={text}"] if is_flag(text) else [flag, text]
    if parser == "lora" and isinstance(value, Mapping):
        value = [f"{name}={path}" for name, path in value.items()]
    items = sorted(value, key=str) if isinstance(value, set) else value
    if isinstance(items, str) or not isinstance(items, Sequence) or (not items and nargs == "+"):
        return None
    words = [flag]
    for item in items:
        text = _text(item, parser)
        if text is None or is_flag(text):
            return None
        words.append(text)
    return words


def _text(value: Any, parser: str | None) -> str | None:
    if isinstance(value, str):
        return str.__str__(value)  # for a str enum, the value and not the member's name
    if parser == "bool":
        return "true" if value else "false"
    if isinstance(value, float) and parser in ("int", "size"):
        return str(int(value)) if value.is_integer() else None
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        return str(value)
    if type(value).__name__ == "CudaGraphConfig":
        value = value.to_dict()
    try:
        return json.dumps(value) if isinstance(value, Mapping) or parser == "json" else None
    except (TypeError, ValueError):
        return None


def _patched_flag(name: str, value: object) -> list[str] | None:
    if value is None or isinstance(value, bool):
        return [implied_flag(name)] if value else []
    nargs = "*" if isinstance(value, (list, tuple)) else None
    return _words_with(implied_flag(name), {"nargs": nargs}, value)


def no_flag(name: str, value: object, release: Release) -> Problem:
    working = [r.basis for r in every_release() if flag_words(name, value, r) is not None]
    elsewhere = f" A flag can set it on {catalogue.spans(working)}." if working else ""
    message = f"No flag of {release} can set {name} to this value. Pass it as a keyword argument."
    return Problem("unsupported", (name,), message + elsewhere)
