"""The cells of a Jupyter notebook."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..._base.files import UnreadableError, json_value
from ..snippets import Snippet, SnippetBuilder
from . import json_strings

_TOKEN = re.compile(rf"{json_strings.STRING.pattern}|[\[\]{{}}:,]")
_CELL_DEPTH = 3  # the notebook, its list of cells, one cell
_MAGIC = re.compile(r"^[ \t]*([!%])((?:[^\n]*\\\n)*[^\n]*)", re.MULTILINE)
_SHELL_CELL = re.compile(r"\s*%%(bash|sh|script (ba)?sh)\b[^\n]*\n")


def cells(snippet: Snippet) -> Iterator[tuple[str, Snippet]]:
    """Each with its kind: "code", "markdown" or "raw"."""
    if not isinstance(json_value(snippet.text), dict):
        raise UnreadableError("it is not a notebook")
    keys: list[str] = []  # the current key of each open object, and "" for each open list
    kind, last, builder = "", "", SnippetBuilder(snippet)
    for token in _TOKEN.finditer(snippet.text):
        text = token[0]
        in_cell = len(keys) >= _CELL_DEPTH and keys[0] == "cells"
        if text in "[{":
            keys.append("")
        elif text in "]}":
            if in_cell and len(keys) == _CELL_DEPTH:
                yield kind, builder.build(json_strings.escaped)
                kind, builder = "", SnippetBuilder(snippet)
            keys.pop()
        elif text == ":":
            keys[-1] = last
        elif text == ",":
            keys[-1] = ""
        else:
            last = text[1:-1]
            if in_cell and keys[2] == "cell_type":
                kind = last
            elif in_cell and keys[2] == "source":
                json_strings.add_string(builder, token)


def languages(cell: Snippet) -> Iterator[tuple[str, Snippet]]:
    """The shell lines and the `%env` lines of a code cell, and then its Python."""
    text = cell.text
    if header := _SHELL_CELL.match(text):
        yield "shell", cell.part(header.end(), len(text))
        return
    python, at = SnippetBuilder(cell), 0
    for magic in _MAGIC.finditer(text):
        if magic[1] == "!":
            yield "shell", cell.part(*magic.span(2))
        elif magic[2].startswith("env "):
            yield "dotenv", cell.part(magic.start(2) + len("env "), magic.end())
        python.copy(at, magic.start(1))
        python.put("pass", magic.start(1), magic.end())
        at = magic.end()
    python.copy(at, len(text))
    yield "python", python.build(escape=str)
