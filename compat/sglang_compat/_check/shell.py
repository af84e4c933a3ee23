"""Splits shell text into commands and words, keeping every position. Runs and expands nothing."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._files import UnreadableError
from .model import Span

# Stands in a word's text for whatever is expanded there.
EXPANDED = "\0"
_MAX_NESTING = 50
# Spaces after the backslash are forgiven, as editors leave them there.
_CONTINUATION = r"\\[ \t]*(?:\r\n|\r|\n)"
_GAP = re.compile(rf"(?:[ \t\xa0\ufeff]|{_CONTINUATION}|`\s*#[^`]*`)*(?:#[^\r\n]*)?")
_JOIN = re.compile(_CONTINUATION)
_LITERAL = re.compile(r"""[^\s;&|()<>'"\\$`{]+""")
_QUOTED_LITERAL = re.compile(r'[^"\\$`]+')
_PARAMETER = re.compile(r"\$(?:\w+|[@*#?$!-])")
_ANSI_C = re.compile(r"\$'(?:[^'\\]|\\.)*'", re.DOTALL)
# Docs and templates leave blanks for the reader to fill in.
_BLANK = re.compile(r"<[A-Za-z][\w./:|-]*(?: [\w./-]+){0,4}>|\{\{[^{}\n]*\}\}|\{[\w.\[\]]*\}")
_HEREDOC = re.compile(r"<<(?!<)-?[ \t]*(['\"\\]?)([A-Za-z_][\w-]*)['\"]?")
_REDIRECTION = re.compile(r"\d*(?:&>>?|[<>]&|>>|<<<?|>\||[<>])")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n|$)")


class Word(NamedTuple):
    span: Span
    text: str  # without quotes

    @property
    def dynamic(self) -> bool:
        return EXPANDED in self.text


class Script(NamedTuple):
    commands: list[list[Word]]
    inner: list[Span]  # quoted text and here-documents, which may hold commands of their own


def split(text: str, region: Span) -> Script:
    """Raises `UnreadableError` for a quote or substitution that never ends."""
    lexer = _Lexer(text, region)
    lexer.commands(closer="", depth=0)
    return lexer.script


class _Lexer:
    def __init__(self, text: str, region: Span) -> None:
        self.text, self.at, self.end = text, region.start, region.end
        self.script = Script([], [])
        self.heredocs: list[str] = []

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self.text, self.at, self.end)
        if match:
            self.at = match.end()
        return match

    def peek(self, count: int = 1) -> str:
        return self.text[self.at : min(self.at + count, self.end)]

    def unclosed(self, what: str, start: int) -> UnreadableError:
        line = self.text.count("\n", 0, start) + 1
        return UnreadableError(f"{what} is opened here and never closed", line)

    def commands(self, closer: str, depth: int, is_array: bool = False) -> None:
        start = self.at
        words: list[Word] = []
        if depth > _MAX_NESTING:
            raise UnreadableError(f"it nests commands more than {_MAX_NESTING} deep")
        while self.take(_GAP) and (char := self.peek()) and char != closer:
            if heredoc := self.take(_HEREDOC):
                self.heredocs.append(heredoc[2])
            elif not _BLANK.match(self.text, self.at, self.end) and self.take(_REDIRECTION):
                self.take(_GAP)
                self.word(closer, depth)
            elif char == "(":
                self.at += 1
                self.commands(")", depth + 1, is_array=self.text[self.at - 2 : self.at] == "=(")
            elif char in ";&|)" or char.isspace():
                self.at += 2 if self.peek(2) == "\r\n" else 1
                if words and not is_array:
                    self.script.commands.append(words)
                    words = []
                if char in "\r\n":
                    self.skip_heredocs()
            else:
                words.append(self.word(closer, depth))
        if closer and not self.peek():
            raise self.unclosed("a bracket or backtick", start)
        self.at += len(closer)
        if words:
            self.script.commands.append(words)

    def skip_heredocs(self) -> None:
        for delimiter in self.heredocs:
            start = end = self.at
            while self.peek() and (line := self.take(_LINE)) and line[0].strip() != delimiter:
                end = self.at
            self.script.inner.append(Span(start, end))
        self.heredocs.clear()

    def word(self, closer: str, depth: int) -> Word:
        start = end = self.at
        parts: list[str] = []
        while (char := self.peek()) and char != closer:
            if self.take(_JOIN):
                continue
            if literal := self.take(_LITERAL):
                parts.append(literal[0])
            elif self.take(_BLANK):
                parts.append(EXPANDED)
            elif char == "'":
                parts.append(self.single_quoted())
            elif char == '"':
                parts.append(self.double_quoted(depth))
            elif char in "$`":
                parts.append(EXPANDED if self.take(_ANSI_C) else self.expansion(depth))
            elif char in "\\{":
                piece = self.peek(2 if char == "\\" else 1)
                parts.append(piece[-1])
                self.at += len(piece)
            else:
                break
            end = self.at
        return Word(Span(start, end), "".join(parts))

    def single_quoted(self) -> str:
        start, end = self.at + 1, self.text.find("'", self.at + 1, self.end)
        if end < 0:
            raise self.unclosed("a single quote", start)
        self.at = end + 1
        self.script.inner.append(Span(start, end))
        return self.text[start:end]

    def double_quoted(self, depth: int) -> str:
        self.at += 1
        start, parts, before = self.at, [], len(self.script.commands)
        while (char := self.peek()) != '"':
            if not char:
                raise self.unclosed("a double quote", start)
            if literal := self.take(_QUOTED_LITERAL):
                parts.append(literal[0])
            elif char != "\\":
                parts.append(self.expansion(depth))
            elif not self.take(_JOIN):
                pair = self.peek(2)
                parts.append(pair[-1] if pair[-1] in '$`"\\' else pair)
                self.at += len(pair)
        substitutes_whole = self.text.startswith("$(", start) and len(self.script.commands) > before
        if not (substitutes_whole and parts == [EXPANDED]):
            self.script.inner.append(Span(start, self.at))
        self.at += 1
        return "".join(parts)

    def expansion(self, depth: int) -> str:
        if self.take(_PARAMETER):
            return EXPANDED
        opener = self.peek(2) if self.peek(2) in ("$(", "${") else self.peek()
        self.at += len(opener)
        if opener == "$":
            return "$"
        if opener == "${":
            self.skip_braces()
        else:
            self.commands(")" if opener == "$(" else "`", depth + 1)
        return EXPANDED

    def skip_braces(self) -> None:
        start, level = self.at, 1
        while level:
            if not self.peek():
                raise self.unclosed("a brace", start)
            level += {"{": 1, "}": -1}.get(self.peek(), 0)
            self.at += 1
