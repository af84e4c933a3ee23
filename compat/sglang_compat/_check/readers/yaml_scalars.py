"""The value of a YAML scalar, with the place of each character."""

from __future__ import annotations

import re

from yaml import CollectionNode, MappingNode, Node, ScalarNode

from ..snippets import Place, Snippet, SnippetBuilder

_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")
_PIECES = re.compile(r"\s+|[^\s'\"\\]+|.", re.DOTALL)
_SPACE = re.compile(r"\s+")
_ESCAPED_SPACE = re.compile(r"(?:\s|\\[nrt \r\n])+")
_ESCAPE = re.compile(r"\\(?:x..|u....|U........|.)")


def place_of(snippet: Snippet, node: Node) -> Place:
    """A block ends at its last value, and not at the comments after it."""
    last = node
    while isinstance(last, CollectionNode) and not last.flow_style and last.value:
        last = last.value[-1][1] if isinstance(last, MappingNode) else last.value[-1]
    return snippet.place(node.start_mark.index, max(last.end_mark.index, node.start_mark.index))


def contents_of(snippet: Snippet, node: ScalarNode) -> Snippet:
    text, end = snippet.text, node.end_mark.index
    properties = _PROPERTIES.match(text, node.start_mark.index, end)
    at = properties.end() if properties else node.start_mark.index
    if node.style in ("|", ">"):
        at = text.find("\n", at, end) + 1 or end
    elif node.style:
        at += 1
    builder = SnippetBuilder(snippet)
    if node.style in ("|", ">") and not node.value[:1].isspace():
        at = indentation.end() if (indentation := _SPACE.match(text, at, end)) else at
    for piece in _PIECES.finditer(node.value):
        after = _end_of(piece[0], text, at, end, node.style)
        if after is None:  # the rest can be read, but not edited
            builder.put(node.value[piece.start() :], at, at)
            break
        builder.put(piece[0], at, after)
        at = after
    return builder.build()


def _end_of(piece: str, text: str, at: int, end: int, style: str | None) -> int | None:
    """Where this piece of the value ends in the text."""
    if piece.isspace():
        space = (_ESCAPED_SPACE if style == '"' else _SPACE).match(text, at, end)
        return space.end() if space else None
    if style == "'" and piece == "'":
        return at + 2
    if style == '"' and len(piece) == 1 and (escape := _ESCAPE.match(text, at, end)):
        return escape.end()
    return at + len(piece) if text.startswith(piece, at, end) else None
