"""Parsed Python, and where each node and each character of a string is written."""

from __future__ import annotations

import ast
import re
import warnings
from itertools import accumulate

from ...._base.files import UnreadableError
from ...facts import EXPANDED, Unknown
from ...snippets import Place, Snippet, SnippetBuilder

_Located = ast.expr | ast.stmt | ast.keyword | ast.alias
_INDENTED = "if 1:\n"
_STRING_START = re.compile(r"""(?:\s|\\\r?\n|#[^\r\n]*)*([A-Za-z]{0,2})('''|\"\"\"|'|")""")
_ORDINARY = re.compile(r"""[^\\'"{}]+""")
_FIELD = re.compile(r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*\}")
_STARTS_A_CHARACTER = bytes(not 0x80 <= value < 0xC0 for value in range(256))
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", "'": "'", '"': '"', "\n": "", "\r": ""}


class PythonSource:
    def __init__(self, snippet: Snippet) -> None:
        self.snippet = snippet
        # Bytes that were not UTF-8 become one character each, so positions hold.
        code = snippet.text.encode("utf-8", "replace")
        is_indented = snippet.text is not snippet.file_text and code.lstrip(b"\r\n")[:1].isspace()
        prefix = _INDENTED if is_indented else ""
        code = prefix.encode() + code
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self.tree = ast.parse(code.decode())
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            cause = getattr(error, "msg", None) or "it is nested too deeply, or holds a null byte"
            line = getattr(error, "lineno", None) or 1
            raise UnreadableError(f"it is not valid Python: {cause}", line) from None
        self._code, self._prefix = code, len(prefix)
        self._line_starts = [0, *accumulate(map(len, code.splitlines(keepends=True)))]
        self._characters: list[int] | None = None

    def _offset(self, line: int, column: int) -> int:
        """`ast` counts UTF-8 bytes."""
        byte = self._line_starts[line - 1] + column
        if len(self._code) == self._prefix + len(self.snippet.text):
            return max(byte - self._prefix, 0)
        if self._characters is None:
            self._characters = [0, *accumulate(self._code.translate(_STARTS_A_CHARACTER))]
        return max(self._characters[byte] - self._prefix, 0)

    def place(self, node: _Located) -> Place:
        assert node.end_lineno is not None
        assert node.end_col_offset is not None
        start = self._offset(node.lineno, node.col_offset)
        return Place(self.snippet, start, self._offset(node.end_lineno, node.end_col_offset))

    def position(self, node: _Located) -> int:
        return self.place(node).position

    def name_position(self, node: ast.Attribute) -> int:
        place = self.place(node)
        return place._replace(start=place.end - len(node.attr)).position

    def literal(self, node: ast.expr) -> object:
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, (ast.List, ast.Tuple, ast.Set, ast.Dict, ast.UnaryOp)):
            try:
                return ast.literal_eval(node)
            except (ValueError, TypeError, RecursionError):
                pass
        return Unknown(self.place(node).text)

    def contents(self, node: ast.expr) -> Snippet:
        builder = SnippetBuilder(self.snippet)
        self.add_string(builder, node)
        return builder.build()

    def add_string(self, builder: SnippetBuilder, node: ast.expr) -> list[int]:
        """Adds the value of adjacent literals. Returns where an f-string's fields are in it."""
        text, fields = self.snippet.text, []
        _, at, end = self.place(node)
        while opening := _STRING_START.match(text, at, end):
            prefix, quote, at = opening[1].lower(), opening[2], opening.end()
            while at < end and not text.startswith(quote, at):
                value, width = _next_characters(text, at, prefix)
                if value == EXPANDED:
                    fields.append(builder.length)
                builder.put(value, at, at + width)
                at += width
            at += len(quote)
        return fields


def _next_characters(text: str, at: int, prefix: str) -> tuple[str, int]:
    if ordinary := _ORDINARY.match(text, at):
        return ordinary[0], len(ordinary[0])
    pair = text[at : at + 2]
    if pair[0] == "\\":
        if "f" in prefix and pair[1:] in ("{", "}"):
            return "\\", 1
        if "r" in prefix or pair[1:] not in _ESCAPES:
            return pair, 2
        return _ESCAPES[pair[1]], 3 if text.startswith("\\\r\n", at) else 2
    if "f" in prefix and pair in ("{{", "}}"):
        return pair[0], 2
    field = _FIELD.match(text, at) if "f" in prefix and pair[0] == "{" else None
    return (EXPANDED, len(field[0])) if field else (pair[0], 1)


def text_of(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def outline_of(node: ast.expr) -> str:
    """A string's text, with a mark for each part that is computed."""
    if isinstance(node, ast.JoinedStr):
        return "".join(map(outline_of, node.values))
    text = text_of(node)
    return EXPANDED if text is None else text


def last_name(node: ast.AST) -> str:
    """`c` for `a.b.c`, `a["c"]` and `c()`."""
    while isinstance(node, ast.Call):
        node = node.func
    if isinstance(node, ast.Subscript):
        return text_of(node.slice) or last_name(node.value)
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""
