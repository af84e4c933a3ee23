"""Puts a verdict into words, with the edits that would settle it."""

from __future__ import annotations

from collections.abc import Iterator

from .._redaction import REDACTED, redact, show
from .._releases import Release, catalogue
from .._rules.setting import Values, is_variable
from .model import Edit, Entry, Remark, Severity
from .rewrite import edits_for
from .styles import ConfigStyle, FlagStyle, Style
from .verdicts import Verdict

_PROBLEMS = ("conflict", "unsupported", "unknown", "invalid")


def remark_on(
    text: str, verdict: Verdict, entries: list[Entry], held: str, release: Release, start: int
) -> Iterator[Remark]:
    """`held` says why the verdict must not be applied. `start` is where its site begins."""
    old = [entry for entry in entries if entry.name in verdict.names]
    lacking = [entry for entry in old if not _accepts(release, entry)]
    position = (lacking or old)[0].span.start if old else start
    also_at = (start, *(entry.span.start for entry in old))
    if verdict.kind in _PROBLEMS:
        yield Remark(position, "error", verdict.kind, verdict.reason, also_at=also_at)
        return
    if verdict.kind == "dynamic":
        message = _depends_on_value(old, lacking, release)
        yield Remark(position, "error" if lacking else "note", "dynamic", message, also_at=also_at)
        return
    anchor = (old or entries)[-1]
    edits = edits_for(text, old, verdict.new, anchor, release)
    if edits and all(_is_idle(text, edit) for edit in edits):
        return  # the old key is the one that this release's config loader takes
    held = _why_not(verdict, old, anchor) or held or ("" if edits else "it cannot be edited safely")
    deprecated = bool(old) and all(_is_kept_as_alias(entry, verdict, release) for entry in old)
    state = "is deprecated in" if deprecated else "does not work as written on"
    subject = f"{_as_typed(old)} {state}" if old else "a default changes on"
    plain = verdict.reason.endswith("this way")  # the replacement says all there is to say
    message = f"{subject} {release}" + ("" if plain else f": {verdict.reason}")
    message += f" (not fixed: {held})" if held else ""
    replacement = _replacement(verdict.new, anchor.style, release)
    severity: Severity = "warning" if deprecated else "error"
    applied = () if held else edits or ()
    yield Remark(position, severity, verdict.kind, message, replacement, applied, also_at)


def _as_typed(entries: list[Entry]) -> str:
    return " with ".join(dict.fromkeys(entry.typed or entry.name for entry in entries))


def _is_idle(text: str, edit: Edit) -> bool:
    return edit.text == text[edit.span.start : edit.span.end]


def _accepts(release: Release, entry: Entry) -> bool:
    if is_variable(entry.name):
        return release.reads(entry.name)
    return entry.name in release and not entry.stale


def _why_not(verdict: Verdict, old: list[Entry], anchor: Entry) -> str:
    if not verdict.exact:
        return "it is not exact"
    if any(is_variable(name) != is_variable(anchor.name) for name in verdict.new):
        return "it moves between options and variables"
    if len(old) > len(verdict.names):
        return "it is given more than once"
    if REDACTED in verdict.new.values():
        return "its value is secret"
    return next(filter(None, (entry.held for entry in old or [anchor])), "")


def _is_kept_as_alias(entry: Entry, verdict: Verdict, release: Release) -> bool:
    if is_variable(entry.name):
        copies_prefix = release.since("0.5.3") and not release.checks_variables
        copied = {entry.name.replace("SGL_", "SGLANG_"): entry.value}
        return copies_prefix and verdict.new == copied
    record = release.table("flags").get(entry.typed, {})
    return record.get("use") == "deprecated" and set(verdict.new) == {record.get("field")}


def _depends_on_value(old: list[Entry], lacking: list[Entry], release: Release) -> str:
    unknown = "depends on a value that cannot be known statically"
    if not lacking:
        return f"whether {_as_typed(old)} works on {release} {unknown}"
    name = lacking[0].name
    releases = (
        catalogue.readers(name) if is_variable(name) else catalogue.releases_with("fields", name)
    )
    elsewhere = f" (it does on {catalogue.spans(releases)})" if releases else ""
    return (
        f"{_as_typed(lacking[:1])} does not work on {release}{elsewhere}, and its translation "
        f"{unknown}; see: sglang-compat explain {name}"
    )


def _replacement(new: Values, style: Style, release: Release) -> str:
    def written(name: str, value: object) -> str:
        if is_variable(name):
            return f"{name}={value}"
        item = (
            style.item(name, value, release)
            if isinstance(style, (FlagStyle, ConfigStyle))
            else None
        )
        return show({name: value}) if item is None else item

    items = (written(name, value) for name, value in redact(new).items())
    return (" " if style.separator == " " else ", ").join(filter(None, items))
