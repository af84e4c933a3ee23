"""Applies edits to the text of a file, and touches no other character."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from operator import itemgetter

from ..findings import Edit, Splice

_BETWEEN_ITEMS = re.compile(r"[ \t,]*(?:\\*[ \t]*(?:\r\n|\r|\n)[ \t]*(?:- +)?)?")
_COMMA = re.compile(r"([ \t]*,)[ \t]*")
_REST = re.compile(r"[ \t]*(?:(\\*)[ \t]*(\r\n|\r|\n|$))?")  # and the line's end, if it is next
_ENDS_CONTINUED = re.compile(r"\\+[ \t]*(?:\r\n|\r|\n)\Z")


def in_file(edit: Edit) -> Splice | None:
    """None if the place is in pieces, or the quotes around it cannot hold the text."""
    snippet, start, end = edit.place
    span = snippet.exactly(start, end)
    text = snippet.escaped(edit.text)
    return None if span is None or text is None else Splice(*span, text, edit.between)


def in_order(text: str, splices: Iterable[Splice]) -> list[Splice] | None:
    """Each deletion now has its comma or space. None if two of them overlap."""
    by_place = itemgetter(0, 1)
    joined = _with_neighbours_joined(text, sorted(dict.fromkeys(splices), key=by_place))
    ordered = sorted((_deletion(text, s) if s.between else s for s in joined), key=by_place)
    pairs = itertools.pairwise(ordered)
    return None if any(later.start < earlier.end for earlier, later in pairs) else ordered


def spliced(text: str, splices: Sequence[Splice]) -> str:
    pieces, at = [], 0
    for start, end, new, _ in splices:
        pieces += [text[at:start], new]
        at = end
    return "".join([*pieces, text[at:]])


def _with_neighbours_joined(text: str, splices: list[Splice]) -> list[Splice]:
    joined: list[Splice] = []
    for splice in splices:
        both_delete = joined and splice.between and joined[-1].between
        if both_delete and _BETWEEN_ITEMS.fullmatch(text, joined[-1].end, splice.start):
            joined[-1] = joined[-1]._replace(end=splice.end)
        else:
            joined.append(splice)
    return joined


def _deletion(text: str, splice: Splice) -> Splice:
    start, end, _, between = splice
    if between == "dash":
        start = _skip_back(text, start, " ") - 1
    if between not in ("comma", "strict comma"):
        return _with_its_space(text, start, end)
    if comma := _COMMA.match(text, end):
        if text[start - 1] in "([{":  # it is the first item
            return Splice(start, comma.end(), "")
        return _with_its_space(text, start, comma.end(1))
    # It is the last item, so the comma before it goes.
    deletion, previous = _with_its_space(text, start, end), _skip_back(text, start, " \t\r\n\\")
    is_on_the_same_line = "\n" not in text[previous:start]
    if text[previous - 1] != "," or not (is_on_the_same_line or between == "strict comma"):
        return deletion
    return Splice(previous - 1, end, "")


def _with_its_space(text: str, start: int, end: int) -> Splice:
    """Takes the line too, if nothing else is on it."""
    before = _skip_back(text, start, " \t")
    is_escaped = (before - _skip_back(text, before, "\\")) % 2  # that space is part of a word
    before = min(before + is_escaped, start)
    if before and text[before - 1] not in "\r\n":
        return Splice(before, end, "")
    rest = next(_REST.finditer(text, end))
    if rest[2] is None:
        return Splice(start, rest.end(), "")
    continued = _ENDS_CONTINUED.search(text, max(before - 200, 0), before)
    if continued and not rest[1]:  # the command now ends on the line above
        return Splice(_skip_back(text, continued.start(), " \t"), end, "")
    return Splice(before, rest.end(), "")


def _skip_back(text: str, at: int, characters: str) -> int:
    while at and text[at - 1] in characters:
        at -= 1
    return at
