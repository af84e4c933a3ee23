"""Launch commands in Python lists and strings."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .._files import UnreadableError
from . import shell
from .flags import FlagSite, add_launch
from .model import Found, Span, unknowable
from .python_source import Path, PythonSource, is_text, scopes
from .scripts import LAUNCHES
from .shell import EXPANDED, Word
from .styles import SHELL_STRING, FlagStyle, in_quotes

_STRING_START = re.compile(r"""(?:\s|\\\r?\n|#[^\r\n]*)*([A-Za-z]{0,2})('''|\"\"\"|'|")""")
_USED_WHOLE = (ast.Call, ast.keyword, ast.Attribute, ast.Assign, ast.AnnAssign, ast.Expr)
_FIELD = re.compile(r"\{(?:[^{}]|\{[^{}]*\})*\}")
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", "'": "'", '"': '"', "\n": "", "\r": ""}


def read_command(found: Found, source: PythonSource, node: ast.expr, path: Path) -> None:
    """`node` is a list, tuple or string, which may start a server."""
    launches = Found()
    commands, how = _words(source, node)
    for words in commands:
        add_launch(launches, source.text, words, **how)
    if not launches.sites:
        return
    additions, parent = list(_additions(source, node, path)), path[-1]
    formatted = isinstance(parent, ast.Attribute) and parent.attr == "format"
    for site in launches.sites:
        site.complete = isinstance(parent, _USED_WHOLE) and not additions and not formatted
    found.sites += launches.sites
    found.configs += launches.configs
    for addition in additions:
        commands, how = _words(source, addition)
        start = source.span(addition).start
        for words in commands[:1]:
            found.sites.append(
                FlagSite(start, complete=False, text=source.text, words=words, **how)
            )
        if not commands:
            found.remarks.append(unknowable(start, "what this adds to the command"))


def _words(source: PythonSource, node: ast.expr) -> tuple[list[list[Word]], dict[str, Any]]:
    """The commands in a literal, and how a `FlagSite` is to treat them."""
    if is_text(node) or isinstance(node, ast.JoinedStr):
        text, origins, breaks = _string_value(source.text, source.span(node))
        commands = [[_in_source(word, origins) for word in words] for words in _commands(text)]
        return commands, {"style": SHELL_STRING, "prose": True, "breaks": tuple(breaks)}
    match node:
        case ast.List(items) | ast.Tuple(items):
            held = ""
        case ast.Call(ast.Attribute(_, "append"), items):
            held = "it is appended on its own"
        case _:
            return [], {}
    quote = next((source.source(item)[-1] for item in items if is_text(item)), '"')
    words = [Word(source.span(item), _word_text(item)) for item in items]
    return [words], {"style": FlagStyle(in_quotes(quote), commas="optional"), "held": held}


def _commands(text: str) -> list[list[Word]]:
    """Prose around a command need not be valid shell, so the command is tried alone too."""
    launch = LAUNCHES.search(text)
    line = text.rfind("\n", 0, launch.start()) + 1 if launch else 0
    blank = text.find("\n\n", line)
    for region in (Span(0, len(text)), Span(line, len(text) if blank < 0 else blank)):
        with suppress(UnreadableError):
            return shell.split(text, region).commands
    return []


def _word_text(node: ast.expr) -> str:
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_word_text, node.values))
    return (
        node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else EXPANDED
    )


def _in_source(word: Word, origins: list[Span]) -> Word:
    last = max(word.span.end - 1, word.span.start)
    return word._replace(span=Span(origins[word.span.start].start, origins[last].end))


def _string_value(text: str, span: Span) -> tuple[str, list[Span], list[int]]:
    """The value of adjacent literals, where each character came from, and where each ends."""
    characters: list[str] = []
    origins: list[Span] = []
    breaks: list[int] = []
    at = span.start
    while opening := _STRING_START.match(text, at, span.end):
        prefix, quote, at = opening[1].lower(), opening[2], opening.end()
        while at < span.end and not text.startswith(quote, at):
            value, width = _next_character(text, at, prefix)
            characters += value
            origins += [Span(at, at + width)] * len(value)
            at += width
        breaks.append(at)
        at += len(quote)
    return "".join(characters), origins, breaks


def _next_character(text: str, at: int, prefix: str) -> tuple[str, int]:
    pair = text[at : at + 2]
    if pair[0] == "\\":
        if "r" in prefix or pair[1:] not in _ESCAPES:
            return pair, 2
        return _ESCAPES[pair[1]], 3 if text.startswith("\\\r\n", at) else 2
    if "f" in prefix and pair in ("{{", "}}"):
        return pair[0], 2
    field = _FIELD.match(text, at) if "f" in prefix and pair[0] == "{" else None
    return (EXPANDED, len(field[0])) if field else (pair[0], 1)


def _additions(source: PythonSource, node: ast.expr, path: Path) -> Iterator[ast.expr]:
    """What is joined to the command by `+`, `+=`, `append` and `extend`."""
    for parent in reversed(path):
        if not (isinstance(parent, ast.BinOp) and isinstance(parent.op, ast.Add)):
            break
        if parent.left is node:
            yield parent.right
        node = parent
    match parent:
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            uses = source.uses(name, scopes(path)[0])
        case _:
            return
    stores = [above[-1] for use, above in uses if isinstance(use.ctx, ast.Store)]
    if sum(not isinstance(store, ast.AugAssign) for store in stores) > 1:
        yield uses[0][0]  # what is added may belong to another command
        return
    for use, above in uses:
        match above[-2:]:
            case (_, ast.AugAssign(value=added)):
                yield added
            case (_, ast.BinOp(left, _, added)) if left is use:
                yield added
            case (ast.Call(_, [added]), ast.Attribute(_, "extend")):
                yield added
            case (ast.Call() as call, ast.Attribute(_, "append" | "insert")):
                yield call
