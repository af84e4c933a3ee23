"""Fenced code blocks in Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .._files import UnreadableError
from .configs import looks_like_config, read_config
from .dockerfile import read_dockerfile
from .model import Found, Remark, Span
from .python import read_python
from .scripts import MENTIONS, read_dotenv, read_shell

_FENCE = re.compile(
    r"(?:^|(?<=\r))[ \t]*(`{3,}|~{3,})[ \t]*([^\r\n`]*)(?:\r\n|\r|\n|$)", re.MULTILINE
)
_SHELLS = ("", "sh", "bash", "shell", "zsh", "console", "shell-session", "shellscript", "text")


def _blocks(text: str) -> Iterator[tuple[str, Span]]:
    opening = None
    for fence in _FENCE.finditer(text):
        if opening is None:
            opening = fence
        elif fence[1].startswith(opening[1]) and not fence[2].strip():
            yield opening[2], Span(opening.end(), fence.start())
            opening = None
    if opening:
        yield opening[2], Span(opening.end(), len(text))


def read_markdown(found: Found, text: str) -> None:
    for info, block in _blocks(text):
        language = re.split(r"[^\w-]", info.lstrip("{.").lower())[0]
        content = text[block.start : block.end]
        try:
            if language in ("yaml", "yml", "json"):
                if looks_like_config(content):
                    read_config(found, text, block, language == "json")
            elif not MENTIONS.search(content):
                continue
            elif language in _SHELLS:
                read_shell(found, text, block, prose=True)
            elif language in ("python", "py", "python3"):
                read_python(found, text, block)
            elif language in ("dockerfile", "docker"):
                read_dockerfile(found, text, block)
            elif language in ("env", "dotenv"):
                read_dotenv(found, text, block)
        except UnreadableError as error:  # docs are full of fragments
            found.remarks.append(
                Remark(block.start, "note", "dynamic", f"this block is unchecked: {error}")
            )
