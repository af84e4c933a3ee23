"""`[tool.sglang-compat]` in pyproject.toml."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .._base.files import UnreadableError, read_bytes
from .._base.suggestions import did_you_mean, nearest

_LISTS = ("releases", "passthrough", "exclude", "translated-prefixes")
_TEXTS = ("written-for", "fail-on")
_NAMES_THE_TOOL = re.compile(
    rb"""tool\.["']?sglang-compat|^["']?sglang-compat["']? ?(= ?\{|\.)""", re.MULTILINE
)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class Settings:
    folder: str = ""
    releases: Sequence[str] = ()
    written_for: str | None = None
    passthrough: Sequence[str] = ()
    exclude: Sequence[str] = ()
    translated_prefixes: Sequence[str] = ()
    fail_on: str = "warning"

    @cached_property
    def _excluded(self) -> re.Pattern[str]:
        return re.compile("|".join(map(_as_regex, self.exclude)), re.DOTALL)

    def excludes(self, path: str) -> bool:
        if not self.exclude:
            return False
        relative = os.path.relpath(path, self.folder).replace(os.sep, "/")
        return bool(self._excluded.fullmatch(relative))


def _as_regex(pattern: str) -> str:
    """As in .gitignore, a pattern without a slash matches at any depth."""
    anywhere = "" if "/" in pattern.rstrip("/") else "**/"
    parts = re.split(r"(\*\*/?|\*|\?)", anywhere + pattern.removeprefix("./").strip("/"))
    return "".join(_WILDCARDS.get(part) or re.escape(part) for part in parts) + "(?:/.*)?"


def find_settings_file(path: str) -> str | None:
    """The nearest pyproject.toml that names this tool, up to the root of the repository."""
    folder = os.path.abspath(path)
    while True:
        candidate = os.path.join(folder, "pyproject.toml")
        if os.path.isfile(candidate) and _NAMES_THE_TOOL.search(read_bytes(candidate)):
            return candidate
        if folder == os.path.dirname(folder) or os.path.exists(os.path.join(folder, ".git")):
            return None
        folder = os.path.dirname(folder)


def read_settings(path: str) -> Settings:
    """Raises `UnreadableError`."""
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        tools = tomllib.loads(read_bytes(path).decode("utf-8-sig")).get("tool", {})
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"it is not valid TOML: {error}") from None
    table = tools.get("sglang-compat", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise UnreadableError("tool.sglang-compat must be a table")
    for key, value in table.items():
        _check(key, value)
    return Settings(
        os.path.dirname(path), **{key.replace("-", "_"): value for key, value in table.items()}
    )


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
