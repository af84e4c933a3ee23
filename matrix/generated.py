"""The parts of the checkout that are generated, each between a pair of marker lines."""

from __future__ import annotations

import re
from pathlib import Path

from . import api_page, commands_page, family_table, rules_page, schedule, support
from .environments import VARIABLES
from .paths import ROOT
from .replies import page


def _blocks() -> dict[str, dict[str, str]]:
    return {
        "tox.ini": {
            "releases": "\n".join(f"    {name}" for name in schedule.release_environments()),
            "quick": f"    quick = {', '.join(schedule.quick_environments())}",
            "variables": "\n".join(f"    {name}={value}" for name, value in VARIABLES.items()),
        },
        "docs/support.md": {"support": support.table(), "gpu": support.gpu_table()},
        "docs/reference/api.md": {"api": api_page.text()},
        "docs/reference/commands.md": {"commands": commands_page.text()},
        "docs/reference/model-families.md": {"families": family_table.table()},
        "docs/reference/rules.md": {"rules": rules_page.tables()},
        "docs/reference/requests.md": {"requests": page.tables()},
    }


def expected() -> dict[Path, str]:
    """Each generated file, as it should be."""
    files = {}
    for name, blocks in _blocks().items():
        text = (ROOT / name).read_text(encoding="utf-8")
        for label, content in blocks.items():
            match = re.search(
                rf"generated: {label}\b[^\n]*\n(.*?)^[^\n]*end generated", text, re.S | re.M
            )
            if match is None:
                raise SystemExit(f"{name} has lost its `generated: {label}` markers. Restore them.")
            text = f"{text[: match.start(1)]}{content}\n{text[match.end(1) :]}"
        files[ROOT / name] = text
    return files


def write() -> None:
    for path, text in expected().items():
        path.write_text(text, encoding="utf-8")
