"""Turns a translation into edits, and applies edits without touching any other character."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from .._releases import Release
from .._rules.setting import Values
from .._translation.settings import identical
from .model import Edit, Entry, Span

_COMMENT = re.compile(r"(^|\s)#")
_TRAILING_COMMA = re.compile(r"[ \t]*,")


def edits_for(
    text: str, old: list[Entry], new: Values, anchor: Entry, release: Release
) -> tuple[Edit, ...] | None:
    """Edits that replace `old` by `new`, or None. What replaces nothing goes after `anchor`."""
    spare, placed, unplaced = list(old), [], {}
    for name, value in new.items():
        heirs = [e for e in spare if e.name == name] or [
            e for e in spare if identical(e.value, value)
        ]
        if heirs:
            spare.remove(heirs[0])
            placed.append((heirs[0], name, value))
        else:
            unplaced[name] = value
    while spare and unplaced:
        name = next(iter(unplaced))
        placed.append((spare.pop(0), name, unplaced.pop(name)))
    steps = [_replace(text, entry, name, value, release) for entry, name, value in placed]
    steps += [_remove(text, entry) for entry in spare]
    anchor = placed[-1][0] if placed else anchor
    for name, value in unplaced.items():
        item = anchor.style.item(name, value, release) if anchor.removal else None
        end = anchor.span.end
        if "\n" in anchor.style.separator:  # a comment on the line stays with its own key
            end += len(re.split(r"[\r\n]", text[end : end + 1000], maxsplit=1)[0])
        added = [Edit(Span(end, end), anchor.style.separator + item)] if item else []
        steps.append(None if item is None else added)
    if None in steps:
        return None
    return tuple(edit for step in steps for edit in step or ())


def _replace(text: str, entry: Entry, name: str, value: Any, release: Release) -> list[Edit] | None:
    style, new_name = entry.style, entry.style.name(name, release)
    keeps_name = name == entry.name and not entry.stale
    renamed = [] if keeps_name else [Edit(entry.name_span, new_name)]
    if new_name and identical(entry.value, value) and style.carries(entry, name, release):
        return renamed
    item = style.item(name, value, release)
    if item == "":
        return _remove(text, entry)
    if entry.value_span and not _has_comment(text, entry.value_span):
        written = style.value(
            name, value, text[entry.value_span.start : entry.value_span.end], release
        )
        if new_name and written:
            return [*renamed, Edit(entry.value_span, written)]
    if item is None or entry.removal is None or _has_comment(text, entry.span):
        return None
    return [Edit(entry.span, item)]


def _remove(text: str, entry: Entry) -> list[Edit] | None:
    if entry.removal is None or _has_comment(text, entry.removal):
        return None
    return [Edit(entry.removal, None, entry.style.commas)]


def _has_comment(text: str, span: Span) -> bool:
    return bool(_COMMENT.search(text[span.start : span.end]))


def apply(text: str, edits: Iterable[Edit]) -> str:
    """Last to first, so that earlier positions hold. Edits at one place keep their order."""
    for span, new, commas in sorted(dict.fromkeys(edits), key=lambda edit: edit.span)[::-1]:
        if new is None:
            text = _cut_item(text, span, commas) if commas else _cut(text, span)
        else:
            text = text[: span.start] + new + text[span.end :]
    return text


def _cut_item(text: str, span: Span, commas: str) -> str:
    comma = _TRAILING_COMMA.match(text, span.end)
    if comma:
        end = comma.end()
        if text[span.start - 1] in "([{":
            end += len(text[end:]) - len(text[end:].lstrip(" "))
        return _cut(text, Span(span.start, end))
    # It is the last item, so the comma before it goes.
    head = text[: span.start].rstrip()
    same_line = "\n" not in text[len(head) : span.start]
    text = _cut(text, span)
    if head.endswith(",") and (same_line or commas == "strict"):
        return text[: len(head) - 1] + text[len(head) :]
    return text


def _cut(text: str, span: Span) -> str:
    """Cuts the span with the space around it, and its line if nothing else is on it."""
    head, tail = text[: span.start], text[span.end :]
    before = _without_gap(head)
    if before and before[-1] not in "\r\n":
        return before + tail
    rest = re.match(r"[ \t]*(\\*)[ \t]*(\r\n|\r|\n|$)", tail)
    if rest is None:
        return head + tail.lstrip(" \t")
    continued = re.search(r"\\+[ \t]*(\r\n|\r|\n)$", before[-200:])
    if continued and not rest[1]:  # the command now ends on the line above
        return _without_gap(before[: -len(continued[0])]) + tail
    return before + tail[rest.end() :]


def _without_gap(head: str) -> str:
    """A space after a backslash is part of a word, and stays."""
    stripped = head.rstrip(" \t")
    backslashes = len(stripped) - len(stripped.rstrip("\\"))
    return head[: len(stripped) + backslashes % 2]
