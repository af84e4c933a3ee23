"""Prints the fixes as a patch."""

from __future__ import annotations

import os
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from ..._base.files import Text
from .splice import Splice

_CONTEXT = 3
_LINE = re.compile(rb"[^\n]*\n|[^\n]+")
_NEEDS_ESCAPE = re.compile(rb'[\x00-\x1f"\\\x7f-\xff]')
# The lines from `first` up to `end`, and those that replace them.
_Change = tuple[int, int, list[bytes]]


def unified_diff(path: str, text: Text, splices: Sequence[Splice]) -> bytes:
    """`difflib` would take quadratic time."""
    lines = _LINE.findall(text.encode(text.content))
    name = os.fsencode(os.path.relpath(os.path.realpath(path)))
    patch = [b"--- %s\n+++ %s\n" % (_quoted(b"a/" + name), _quoted(b"b/" + name))]
    hunks: list[list[_Change]] = []
    for change in _changes(lines, list(_in_bytes(text, splices))):
        if not hunks or change[0] - hunks[-1][-1][1] > 2 * _CONTEXT:
            hunks.append([])
        hunks[-1].append(change)
    growth = 0
    for hunk in hunks:
        first, last = max(hunk[0][0] - _CONTEXT, 0), min(hunk[-1][1] + _CONTEXT, len(lines))
        body, at, added = [], first, 0
        for start, end, new in hunk:
            body += [
                *_marked(b" ", lines[at:start]),
                *_marked(b"-", lines[start:end]),
                *_marked(b"+", new),
            ]
            at, added = end, added + len(new) - (end - start)
        count = last - first
        patch.append(
            b"@@ -%d,%d +%d,%d @@\n"
            % (first + 1, count, first + growth + bool(count + added), count + added)
        )
        patch += [*body, *_marked(b" ", lines[at:last])]
        growth += added
    return b"".join(patch)


def _in_bytes(text: Text, splices: Sequence[Splice]) -> Iterator[tuple[int, int, bytes]]:
    def encoded(part: str) -> bytes:
        return part.encode("utf-8", "surrogateescape")

    at, offset = 0, len(encoded(text.mark))
    for start, end, new in splices:
        first = offset + len(encoded(text.content[at:start]))
        at, offset = end, first + len(encoded(text.content[start:end]))
        yield first, offset, encoded(new)


def _changes(lines: list[bytes], splices: list[tuple[int, int, bytes]]) -> Iterator[_Change]:
    data, starts = b"".join(lines), [0, *accumulate(map(len, lines))]

    def line_at(offset: int) -> int:
        return min(bisect_right(starts, offset), len(lines)) - 1

    index = 0
    while index < len(splices):
        first = last = line_at(splices[index][0])
        pieces, at = [], starts[first]
        while index < len(splices) and line_at(splices[index][0]) <= last:
            start, end, new = splices[index]
            pieces += [data[at:start], new]
            at, last, index = end, line_at(end), index + 1
        new_lines = _LINE.findall(b"".join([*pieces, data[at : starts[last + 1]]]))
        if new_lines and last > first and new_lines[-1] == lines[last]:
            yield first, last, new_lines[:-1]
        else:
            yield first, last + 1, new_lines


def _marked(mark: bytes, lines: list[bytes]) -> list[bytes]:
    return [
        mark + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n")
        for line in lines
    ]


def _quoted(name: bytes) -> bytes:
    if _NEEDS_ESCAPE.search(name):
        return b'"%s"' % _NEEDS_ESCAPE.sub(lambda match: b"\\%03o" % match[0][0], name)
    return name + b"\t" if b" " in name else name
