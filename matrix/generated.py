"""The parts of the checkout that are generated, each between a pair of marker lines."""

from __future__ import annotations

import re
from pathlib import Path

from sglang_compat._releases import catalogue

from . import family_results, gpu_results, rules_page, support
from .boundaries import FAMILIES, matrix_releases, quick_releases
from .environments import VARIABLES
from .paths import ROOT


def _environments(versions: list[str]) -> list[str]:
    return [f"sglang-{version}" for version in versions]


def _blocks() -> dict[str, dict[str, str]]:
    newest = catalogue.versions()[-1]
    on_newest = [f"{suite}-{newest}" for suite in ("families", "servers")]
    quick = ", ".join(["lint", "unit", "project", *_environments(quick_releases()), *on_newest])
    servers = [f"servers-{version}" for version in catalogue.versions()]
    families = [f"families-{version}" for version in (*FAMILIES, newest)]
    # Tox starts them in this order, and the families take longest.
    releases = [*families, *_environments(matrix_releases()), *servers]
    return {
        "tox.ini": {
            "releases": "\n".join(f"    {name}" for name in releases),
            "quick": f"    quick = {quick}",
            "variables": "\n".join(f"    {name}={value}" for name, value in VARIABLES.items()),
        },
        "README.md": {"support": support.summary()},
        "docs/support.md": {"support": support.table(), "gpu": gpu_results.table()},
        "docs/model-families.md": {"families": family_results.table()},
        "docs/rules.md": {"rules": rules_page.tables()},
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
