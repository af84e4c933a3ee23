"""Follows functions and classes out of the modules that trainers import, to wherever they go."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from sglang_compat._releases.records import Record

_DEFINITION = re.compile(r"^(?:class|def|async def) (\w+)", re.MULTILINE)


def new_homes(imports: Mapping[str, Record], before: Path, after: Path) -> dict[str, Record]:
    """`module:name` in the release at `after`, for each definition in `imports` of the one before.

    A definition has moved if it left one module and appeared in exactly one other. A module that
    had the name already holds something else.
    """
    earlier, later = _definitions(before), _definitions(after)
    found: dict[str, Record] = {}
    for key in imports:
        module, _, name = key.partition(":")
        if module in earlier.get(name, ()) and name in later:
            homes = {module} if module in later[name] else later[name] - earlier[name]
            if len(homes) == 1:
                found[f"{homes.pop()}:{name}"] = {}
    return found


@lru_cache(maxsize=2)
def _definitions(root: Path) -> dict[str, set[str]]:
    """The modules that define each name at their top level."""
    modules: dict[str, set[str]] = {}
    for path in (root / "sglang" / "srt").rglob("*.py"):
        module = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        for name in _DEFINITION.findall(path.read_text("utf-8")):
            modules.setdefault(name, set()).add(module)
    return modules
