"""The value of a JSON string, with the place of each character."""

from __future__ import annotations

import json
import re

from ..snippets import SnippetBuilder

STRING = re.compile(r'"[^"\\\r\n]*(?:\\.[^"\\\r\n]*)*"')
_ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])')


def add_string(builder: SnippetBuilder, match: re.Match[str]) -> None:
    at, end = match.start() + 1, match.end() - 1
    for escape in _ESCAPE.finditer(match.string, at, end):
        builder.copy(at, escape.start())
        builder.put(json.loads(f'"{escape[0]}"'), *escape.span())
        at = escape.end()
    builder.copy(at, end)


def escaped(text: str) -> str:
    return json.dumps(text)[1:-1]
