"""`[tool.sglang-compat]` in pyproject.toml."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from .._base.files import UnreadableError, decode, read_bytes
from .._base.suggestions import did_you_mean, nearest

_LISTS = ("releases", "passthrough", "exclude", "ignore", "translated-prefixes")
_TEXTS = ("written-for", "fail-on")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class Settings:
    folder: str = ""
    releases: Sequence[str] = ()
    written_for: str | None = None
    passthrough: Sequence[str] = ()
    exclude: Sequence[str] = ()
    ignore: Sequence[str] = ()
    translated_prefixes: Sequence[str] = ()
    fail_on: str = "warning"

    def excludes(self, path: str) -> bool:
        if not self.exclude:
            return False
        relative = os.path.relpath(path, self.folder).replace(os.sep, "/")
        return any(_as_regex(pattern).fullmatch(relative) for pattern in self.exclude)


@cache
def _as_regex(pattern: str) -> re.Pattern[str]:
    """As in .gitignore, a pattern without a slash matches at any depth."""
    anywhere = "" if "/" in pattern.rstrip("/") else "**/"
    parts = re.split(r"(\*\*/?|\*|\?)", anywhere + pattern.removeprefix("./").strip("/"))
    regex = "".join(_WILDCARDS.get(part) or re.escape(part) for part in parts)
    return re.compile(f"{regex}(?:/.*)?", re.DOTALL)


def settings_for(path: str) -> Settings:
    """From the nearest pyproject.toml with this tool's table, up to the root of the repository."""
    start = Path(os.path.abspath(path))
    for folder in (start, *start.parents):
        file = os.path.join(folder, "pyproject.toml")
        try:
            if os.path.isfile(file) and (settings := _read(file)):
                return settings
        except UnreadableError as error:
            raise UnreadableError(f"{file}: {error}") from None
        if os.path.exists(folder / ".git"):
            break
    return Settings()


def _read(path: str) -> Settings | None:
    text = decode(read_bytes(path)).content
    if "sglang-compat" not in text:
        return None
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        tools = tomllib.loads(text).get("tool")
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"it is not valid TOML: {error}") from None
    if not isinstance(tools, dict) or "sglang-compat" not in tools:
        return None
    table = tools["sglang-compat"]
    if not isinstance(table, dict):
        raise UnreadableError("tool.sglang-compat must be a table")
    for key, value in table.items():
        _check(key, value)
    keywords = {key.replace("-", "_"): value for key, value in table.items()}
    return Settings(os.path.dirname(path), **keywords)


def _check(key: str, value: Any) -> None:
    known = (*_LISTS, *_TEXTS)
    if key not in known:
        hint = did_you_mean(nearest(key, known)) or f" It takes {', '.join(known)}."
        raise UnreadableError(f"[tool.sglang-compat] has no key {key}.{hint}")
    is_list = isinstance(value, list) and all(isinstance(item, str) for item in value)
    if key in _LISTS and not is_list:
        raise UnreadableError(f'{key} must be a list of strings, as in {key} = ["..."]')
    if key in _TEXTS and not isinstance(value, str):
        raise UnreadableError(f'{key} must be a string, as in {key} = "..."')
    if key == "exclude" and any(pattern.startswith("!") or "[" in pattern for pattern in value):
        raise UnreadableError("exclude takes the wildcards *, ** and ?, but not ! or [...]")
    if key == "fail-on" and value not in ("error", "warning"):
        raise UnreadableError('fail-on must be "error" or "warning"')
