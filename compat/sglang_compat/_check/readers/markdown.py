"""Fenced code blocks in Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..snippets import Snippet, SnippetBuilder

_FENCE = re.compile(
    r"(?:^|(?<=\r))([ \t>]*)(?:(?:[-*+]|\d{1,9}[.)])[ \t]+)?"
    r"(`{3,}|~{3,})([^\r\n`]*)(?:\r\n|\r|\n|$)",
    re.MULTILINE,
)
_QUOTED_LINE = re.compile(r"([ \t]*(?:> ?)*)([^\n]*\n?)")
_SHELLS = ("", "sh", "bash", "shell", "zsh", "console", "shell-session", "shellscript", "text")
_KINDS = {
    **dict.fromkeys(_SHELLS, "shell"),
    **dict.fromkeys(("python", "py", "python3"), "python"),
    **dict.fromkeys(("dockerfile", "docker"), "dockerfile"),
    **dict.fromkeys(("env", "dotenv"), "dotenv"),
    **dict.fromkeys(("yaml", "yml"), "yaml"),
    "json": "json",
}


def code_blocks(snippet: Snippet) -> Iterator[tuple[str, Snippet]]:
    """Each block in a language that can be read, with its kind."""
    for opening, end in _fences(snippet.text):
        language = re.split(r"[^\w-]", opening[3].strip().lstrip("{.").lower())[0]
        if language in _KINDS:
            block = snippet.part(opening.end(), end)
            yield _KINDS[language], _unquoted(block) if ">" in opening[1] else block


def _fences(text: str) -> Iterator[tuple[re.Match[str], int]]:
    opening = None
    for fence in _FENCE.finditer(text):
        if opening is None:
            opening = fence
        elif fence[2].startswith(opening[2]) and not fence[3].strip():
            yield opening, fence.start()
            opening = None
    if opening:
        yield opening, len(text)


def _unquoted(snippet: Snippet) -> Snippet:
    builder = SnippetBuilder(snippet)
    for line in _QUOTED_LINE.finditer(snippet.text):
        builder.copy(*line.span(2))
    return builder.build(escape=str)
