"""Tells what kind a file is, and whether it is worth parsing."""

from __future__ import annotations

import os
import re

from .._files import Text, UnreadableError, decode, json_value, read_bytes, yaml_documents
from .configs import looks_like_config, read_config
from .dockerfile import read_dockerfile
from .markdown import read_markdown
from .model import Found, Span
from .python import read_python
from .scripts import MENTIONS, read_dotenv, read_shell

_BY_SUFFIX = {
    **dict.fromkeys((".py", ".pyw"), "python"),
    **dict.fromkeys((".sh", ".bash", ".zsh", ".slurm", ".sbatch", ".envrc"), "shell"),
    **dict.fromkeys((".md", ".markdown", ".mdx"), "markdown"),
    **dict.fromkeys((".yaml", ".yml"), "yaml"),
    ".json": "json",
    ".env": "dotenv",
    ".dockerfile": "dockerfile",
}
_MENTIONS = [word.encode() for word in MENTIONS.pattern.split("|")]
_SHEBANG = re.compile(r"#![^\r\n]*\b(python|(?:ba|z|da)?sh\b)")


def _kind_by_name(path: str) -> str | None:
    """Empty for a file without a suffix, whose first line may tell."""
    name = os.path.basename(path).lower()
    dot = name.rfind(".")
    if dot >= 0 and name[dot:] in _BY_SUFFIX:
        return _BY_SUFFIX[name[dot:]]
    if name.startswith(("dockerfile", "containerfile")):
        return "dockerfile"
    return "dotenv" if name.startswith(".env.") else "" if dot < 0 else None


def load(path: str, named: bool, is_config: bool) -> tuple[str, Text] | None:
    """The file's kind and text, or None if it has nothing to check.

    `named`: the user gave this very file. `is_config`: a launch command loads it.
    """
    kind = _kind_by_name(path)
    if kind is None and not named:
        return None
    try:
        data = read_bytes(path)
    except UnreadableError:
        if named or is_config or (kind and kind != "json") or _starts_as_config(path):
            raise
        return None  # data and programs are often large
    wide = b"\0" in data[:8]
    plain = not wide and kind not in ("yaml", "json", "markdown") and not named
    if plain and not any(word in data for word in _MENTIONS):
        return None
    text = decode(data)
    if text is None:
        return None
    if kind in ("yaml", "json"):
        hinted = (
            "sglang" in os.path.basename(path).lower() or "sglang" in text.content[:2000].lower()
        )
        if is_config or looks_like_config(text.content, hinted):
            return kind, text
        if named:  # not a config, but a file that was asked for must not fail in silence
            json_value(text.content) if kind == "json" else yaml_documents(text.content)
        return None
    if not kind:
        shebang = _SHEBANG.match(text.content)
        if not shebang and not (named and MENTIONS.search(text.content)):
            return None
        kind = "python" if shebang and shebang[1] == "python" else "shell"
    wanted = kind == "markdown" or (named and kind == "python") or MENTIONS.search(text.content)
    return (kind, text) if wanted else None


def _starts_as_config(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return looks_like_config(file.read(4096).decode("utf-8", "ignore"))
    except OSError:
        return False


def read(kind: str, text: str) -> Found:
    found, whole = Found(), Span(0, len(text))
    if kind == "markdown":
        read_markdown(found, text)
    elif kind in ("yaml", "json"):
        read_config(found, text, whole, kind == "json")
    else:
        readers = {
            "python": read_python,
            "shell": read_shell,
            "dockerfile": read_dockerfile,
            "dotenv": read_dotenv,
        }
        readers[kind](found, text, whole)
    return found
