"""Turns a rewrite into edits."""

from __future__ import annotations

import re

from ..._options import identical, parse_values
from ..._releases import Release
from ..facts import Unknown
from ..findings import Edit, Option, Rewrite
from ..options.spelling import Speller, best_flag
from ..snippets import Place

_COMMENT = re.compile(r"(^|\s)#")
_REST_OF_LINE = re.compile(r"[^\r\n]*")


def edits_for(rewrite: Rewrite) -> list[Edit] | None:
    """None if it cannot be written there."""
    spare, placed, unplaced = list(rewrite.old), [], {}
    for name, value in rewrite.new.items():
        heirs = [option for option in spare if option.name == name]
        heirs += [option for option in spare if identical(option.value, value)]
        if heirs:
            spare.remove(heirs[0])
            placed.append((heirs[0], name, value))
        else:
            unplaced[name] = value
    while spare and unplaced:
        name = next(iter(unplaced))
        placed.append((spare.pop(0), name, unplaced.pop(name)))
    steps = [_replace(option, name, value, rewrite) for option, name, value in placed]
    steps += [_remove(option) for option in spare]
    for name, value in unplaced.items():
        assert rewrite.reading is not None
        anchor = placed[-1][0] if placed else rewrite.reading.options[-1]
        steps.append(_add(anchor, name, value, rewrite))
    return None if None in steps else [edit for step in steps for edit in step or ()]


def _replace(option: Option, name: str, value: object, rewrite: Rewrite) -> list[Edit] | None:
    item, speller = option.item, Speller(option, rewrite.reading, rewrite.release)
    new_name = speller.name(name)
    renamed: list[Edit] | None = []
    if name != option.name or option.is_stale:
        renamed = [Edit(item.name_place, new_name)] if item.name_place and new_name else None
    if identical(option.value, value) and _keeps_its_meaning(option, name, rewrite.release):
        return renamed
    if isinstance(value, Unknown):
        return None
    whole = speller.item(name, value)
    if whole == "":
        return _remove(option)
    if renamed is not None and item.value_place and not _has_comment(item.value_place):
        first = item.value_place.text[:1]
        if written := speller.value(name, value, first if first in ("'", '"') else ""):
            return [*renamed, Edit(item.value_place, written)]
    if whole is None or not item.syntax.separator or _has_comment(item.place):
        return None
    return [Edit(item.place, whole)]


def _keeps_its_meaning(option: Option, name: str, release: Release) -> bool:
    """Whether the value, as it is written, means the same after the new name."""
    if not option.flag:
        return True
    flag = best_flag(name, release)
    if flag is None:
        return False
    record = release.table("flags")[flag]
    if isinstance(option.value, Unknown):
        return record.get("nargs") != 0 and record.get("parser") != "json"
    try:
        return bool(parse_values(record, option.texts) == option.value)
    except ValueError:
        return False


def _remove(option: Option) -> list[Edit] | None:
    item = option.item
    if not item.syntax.between or _has_comment(item.place):
        return None
    return [Edit(item.place, "", item.syntax.between)]


def _add(anchor: Option, name: str, value: object, rewrite: Rewrite) -> list[Edit] | None:
    if isinstance(value, Unknown):
        return None
    item = anchor.item
    written = Speller(anchor, rewrite.reading, rewrite.release).item(name, value)
    if written is None or not item.syntax.between or not item.syntax.separator or item.objection:
        return None
    if not written:
        return []
    end = item.place.end
    if "\n" in item.syntax.separator:  # a comment stays on the line of its own key
        end = next(_REST_OF_LINE.finditer(item.place.snippet.text, end)).end()
    return [Edit(item.place.snippet.place(end, end), item.syntax.separator + written)]


def _has_comment(place: Place) -> bool:
    return bool(_COMMENT.search(place.file_text))
