"""Text inside other text, such as a command in a YAML string, and the way back to the file."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import NamedTuple

# Writes text so that the enclosing file reads it back unchanged. None if it cannot.
Escape = Callable[[str], str | None]
_PLAIN = re.compile(r"[\w./=+ -]*", re.ASCII)


def only_plain(text: str) -> str | None:
    """Text that means the same inside any kind of quotes."""
    return text if _PLAIN.fullmatch(text) else None


class Span(NamedTuple):
    start: int
    end: int


class _Run(NamedTuple):
    """A stretch of a snippet, and the stretch of its parent that it came from."""

    start: int
    end: int
    origin: Span
    piece: int  # runs of one piece follow each other in the parent, with no syntax in between

    @property
    def is_verbatim(self) -> bool:
        return self.end - self.start == self.origin.end - self.origin.start


class Snippet:
    """A whole file, or text that a `SnippetBuilder` took out of another snippet."""

    def __init__(
        self,
        text: str,
        parent: Snippet | None = None,
        runs: Sequence[_Run] = (),
        escape: Escape = str,
    ) -> None:
        self.text = text
        self._parent, self._runs, self._escape = parent, runs, escape
        self._starts = [run.start for run in runs]
        self.file_text: str = parent.file_text if parent else text

    def place(self, start: int, end: int) -> Place:
        return Place(self, start, end)

    def whole(self) -> Place:
        return Place(self, 0, len(self.text))

    def part(self, start: int, end: int) -> Snippet:
        return Snippet(self.text[start:end], self, (_Run(0, end - start, Span(start, end), 0),))

    def escaped(self, text: str) -> str | None:
        """What to write in the file, so that this snippet holds `text`."""
        written = self._escape(text)
        return self._parent.escaped(written) if self._parent and written is not None else written

    def covering(self, start: int, end: int) -> Span:
        """The least part of the file that holds this span."""
        if self._parent is None:
            return Span(start, end)
        first, last = self._runs_at(start, end)
        outer_start, outer_end = first.origin.start, last.origin.end
        if first.is_verbatim:
            outer_start += start - first.start
        if last.is_verbatim:
            outer_end -= last.end - end
        return self._parent.covering(outer_start, outer_end)

    def exactly(self, start: int, end: int) -> Span | None:
        """The part of the file that is this span and nothing else, if there is one."""
        if self._parent is None:
            return Span(start, end)
        first, last = self._runs_at(start, end)
        if first.piece != last.piece or not (last.is_verbatim or end == last.end):
            return None
        outer_end = last.origin.end - (last.end - end)
        if start == end:
            return self._parent.exactly(outer_end, outer_end)
        if not (first.is_verbatim or start == first.start):
            return None
        return self._parent.exactly(first.origin.start + start - first.start, outer_end)

    def _runs_at(self, start: int, end: int) -> tuple[_Run, _Run]:
        """An empty span belongs to the text before it."""
        last = self._runs[max(bisect_right(self._starts, end - 1) - 1, 0)]
        if start == end:
            return last, last
        return self._runs[bisect_right(self._starts, start) - 1], last


class Place(NamedTuple):
    snippet: Snippet
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.snippet.text[self.start : self.end]

    @property
    def in_file(self) -> Span:
        return self.snippet.covering(self.start, self.end)

    @property
    def position(self) -> int:
        return self.in_file.start

    @property
    def file_text(self) -> str:
        start, end = self.in_file
        return self.snippet.file_text[start:end]

    def through(self, other: Place) -> Place | None:
        """From here to the end of a later place, if one snippet holds both."""
        if other.snippet is not self.snippet or other.start < self.start:
            return None
        return Place(self.snippet, self.start, other.end)

    def find(self, text: str) -> Place | None:
        start = self.snippet.text.find(text, self.start, self.end)
        return Place(self.snippet, start, start + len(text)) if start >= 0 else None

    def without_quotes(self) -> Place:
        text = self.text
        if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
            return Place(self.snippet, self.start + 1, self.end - 1)
        return self


class SnippetBuilder:
    """Takes parts of `parent`, in order. What is left out between two parts cannot be edited."""

    def __init__(self, parent: Snippet) -> None:
        self._parent = parent
        self._texts: list[str] = []
        self._runs: list[_Run] = []
        self._piece = self._read_up_to = self.length = 0

    def copy(self, start: int, end: int) -> None:
        self.put(self._parent.text[start:end], start, end)

    def put(self, text: str, start: int, end: int) -> None:
        """`text` is what this part of the parent stands for. It may be empty."""
        if start != self._read_up_to:
            self._piece += 1
        self._read_up_to = end
        if text:
            first, self.length = self.length, self.length + len(text)
            self._runs.append(_Run(first, self.length, Span(start, end), self._piece))
            self._texts.append(text)

    def build(self, escape: Escape = only_plain) -> Snippet:
        nowhere = _Run(0, 0, Span(self._read_up_to, self._read_up_to), 0)
        return Snippet("".join(self._texts), self._parent, self._runs or [nowhere], escape)


def without_comment_lines(text: str) -> str:
    """For searching. Every line now ends in a line feed."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return re.sub(r"(?m)^[ \t]*#.*", "", text) if "#" in text else text
