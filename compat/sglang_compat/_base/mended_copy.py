"""A folder with one mended JSON file, and links to the rest of a user's folder."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from pathlib import Path

from .errors import refusal


def mended_copy(original: Path, content: object, kind: str, option: str) -> str:
    """The copy is named by its content, and kept: options that name it may be used again."""
    text = json.dumps(content, indent=2)
    linked = sorted(path for path in original.parent.iterdir() if path != original)
    digest = hashlib.sha256(json.dumps([str(original), *map(str, linked), text]).encode())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    copy = cache / "sglang-compat" / kind / digest.hexdigest()[:16]
    try:
        if not copy.exists():
            _create(copy / original.name, text, linked)
    except OSError as error:
        if os.path.exists(copy):  # another engine has made it meanwhile
            return str(copy)
        message = (
            f"A mended copy of {original} cannot be written to {copy.parent}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder that you can write to."
        )
        raise refusal("invalid", option, message) from None
    return str(copy)


def _create(file: Path, text: str, linked: list[Path]) -> None:
    copy = file.parent
    copy.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=copy.parent, prefix=".") as spare:
        Path(spare, file.name).write_text(text, encoding="utf-8")
        for path in linked:
            Path(spare, path.name).symlink_to(path)
        os.rename(spare, copy)
