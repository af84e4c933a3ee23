"""Writes the members of SGLang's main objects that a later release has on no class at all."""

from __future__ import annotations

import json
from pathlib import Path

from sglang_compat._releases import catalogue
from sglang_compat._releases.symbols import classes, lookup, usual_names

from .paths import CATALOGUE
from .symbol_files import load_symbols

_PATHS = sorted({path for paths in usual_names.CLASSES.values() for path in paths})


def lost_names() -> dict[str, str]:
    """A name of one word is left out, since any library's objects may have it."""
    earlier: dict[str, set[str]] = {path: set() for path in _PATHS}
    lost: dict[str, set[str]] = {path: set() for path in _PATHS}
    for version, modules in load_symbols(CATALOGUE, catalogue.versions()).items():
        everywhere = {key.partition(".")[2] for names in modules.values() for key in names}
        for path in _PATHS:
            lost[path] |= earlier[path] - everywhere
            owner = classes.follow(path, version)
            for module, name in lookup.ancestors(owner.place, version) if owner else ():
                keys = (key.partition(".") for key in modules[module])
                earlier[path].update(member for of, _, member in keys if of == name)
    return {
        path: " ".join(sorted(name for name in names if "_" in name.strip("_")))
        for path, names in lost.items()
    }


if __name__ == "__main__":
    Path(usual_names.LOST_NAMES).write_text(json.dumps(lost_names(), indent=1) + "\n", "utf-8")
