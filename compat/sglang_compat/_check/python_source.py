"""A parsed Python file: positions, literals, and a walk that visits only the lines of interest."""

from __future__ import annotations

import ast
import re
import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from .._files import UnreadableError
from .model import Span, Unknown

Path = tuple[ast.AST, ...]  # a node's ancestors, outermost first
_LINES = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)")
_INDENTED = "if 1:\n"


class PythonSource:
    def __init__(self, text: str, region: Span) -> None:
        self.text, self.region = text, region
        # Bytes that were not UTF-8 become one character each, so positions hold.
        code = text[region.start : region.end].encode("utf-8", "replace").decode()
        prefix = _INDENTED if region.start and code.lstrip("\r\n")[:1] in (" ", "\t") else ""
        self.code, self._base = prefix + code, region.start - len(prefix)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self.tree = ast.parse(self.code)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            cause = getattr(error, "msg", None) or "it is nested too deeply, or holds a null byte"
            line = getattr(error, "lineno", None) or 1
            raise UnreadableError(f"it is not valid Python: {cause}", line) from None
        self._starts = [0, *accumulate(map(len, _LINES.findall(self.code)))]

    def _offset(self, line: int, column: int) -> int:
        start = self._starts[line - 1]
        head = self.code[start : start + column]  # `column` counts UTF-8 bytes
        width = column if head.isascii() else len(head.encode()[:column].decode(errors="ignore"))
        return self._base + start + width

    def span(self, node: Any) -> Span:
        start = self._offset(node.lineno, node.col_offset)
        return Span(start, self._offset(node.end_lineno, node.end_col_offset))

    def source(self, node: ast.AST) -> str:
        start, end = self.span(node)
        return self.text[start:end]

    def literal(self, node: ast.expr) -> Any:
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError, RecursionError):
            return Unknown(self.source(node))

    def lines_with(self, *words: str) -> list[int]:
        lines = set()
        for word in words:
            position = self.code.find(word)
            while position >= 0:
                lines.add(bisect_right(self._starts, position))
                position = self.code.find(word, position + len(word))
        return sorted(lines)

    def walk(self, lines: list[int], root: ast.AST | None = None) -> Iterator[tuple[ast.AST, Path]]:
        """The nodes that touch one of `lines`, in source order."""
        pending: list[tuple[ast.AST, Path]] = [(root or self.tree, ())]
        while pending:
            node, path = pending.pop()
            yield node, path
            inner = (*path, node)
            pending += [(c, inner) for c in ast.iter_child_nodes(node) if _touches(c, lines)][::-1]

    def uses(self, name: str, scope: ast.AST) -> list[tuple[ast.Name, Path]]:
        visited = self.walk(self.lines_with(name), scope)
        return [
            (node, path) for node, path in visited if isinstance(node, ast.Name) and node.id == name
        ]


def _touches(node: Any, lines: list[int]) -> bool:
    last = getattr(node, "end_lineno", None)
    if last is None:
        return bool(node._fields)
    index = bisect_left(lines, node.lineno)
    return index < len(lines) and lines[index] <= last


def scopes(path: Path) -> list[ast.AST]:
    """Innermost first."""
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.Module)
    return [node for node in reversed(path) if isinstance(node, kinds)]


def has_parameter(scope: ast.AST, name: str) -> bool:
    arguments = getattr(scope, "args", ast.Pass())
    return any(getattr(node, "arg", None) == name for node in ast.iter_child_nodes(arguments))


def is_text(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)
