"""A folder with a mended config, and links to the rest of a draft."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from pathlib import Path

from .._base.errors import refusal
from .files import CONFIG, DRAFT_OPTION, Config


def mended_copy(folder: Path, config: Config) -> str:
    """It is named by its content, and kept: options that name it may be used again."""
    text = json.dumps(config, indent=2)
    linked = sorted(path.name for path in folder.iterdir() if path.name != CONFIG)
    digest = hashlib.sha256(json.dumps([str(folder), linked, text]).encode()).hexdigest()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    copy = cache / "sglang-compat" / "drafts" / digest[:16]
    try:
        if not copy.exists():
            _create(copy, text, [folder / name for name in linked])
    except OSError as error:
        if os.path.exists(copy):  # another engine has made it meanwhile
            return str(copy)
        message = (
            f"The draft's mended config cannot be written to {copy.parent}: {error.strerror}. Set "
            "XDG_CACHE_HOME to a folder that you can write to, or run `sglang-compat draft check "
            "--fix`."
        )
        raise refusal("invalid", DRAFT_OPTION, message) from None
    return str(copy)


def _create(copy: Path, text: str, linked: list[Path]) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=copy.parent, prefix=".") as spare:
        Path(spare, CONFIG).write_text(text, encoding="utf-8")
        for path in linked:
            Path(spare, path.name).symlink_to(path)
        os.rename(spare, copy)
