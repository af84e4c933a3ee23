"""What ran on each release, taken from the matrix's test reports."""

from __future__ import annotations

import json
from pathlib import Path
from xml.etree import ElementTree

from sglang_compat._releases import catalogue
from sglang_compat._releases.named import catalogued
from sglang_compat._target.options import FIRST_RELEASE

from . import gpu_results, server_results
from .paths import MATRIX, ROOT

RESULTS = MATRIX / "results.json"
REPORTS = ROOT / ".tox" / "reports"
_SUITES = ("real", "probed")
Results = dict[str, dict[str, str]]


def summarise(reports: list[Path]) -> dict[str, str]:
    """Each column's level is the highest at which a test passed, unless any of its tests failed."""
    levels: dict[str, set[str]] = {"translation": set(), "load_target": set()}
    passed = 0
    for case in (case for path in reports for case in ElementTree.parse(path).iter("testcase")):
        marks = {item.get("name") for item in case.iter("property")}
        column = levels["load_target" if "target" in marks else "translation"]
        if case.find("failure") is not None or case.find("error") is not None:
            # A test that broke before it could be marked may belong to either column.
            for affected in [column] if marks else levels.values():
                affected.add("failed")
        elif case.find("skipped") is None:
            passed += 1
            column.add("run on CPU" if "runs" in marks else "imported")
    order = ("failed", "run on CPU", "imported")
    best = {
        name: next((level for level in order if level in found), "read")
        for name, found in levels.items()
    }
    return {**best, "tests": str(passed)}


def record(reports: Path = REPORTS) -> None:
    """Releases without reports keep their earlier result."""
    results = load()
    for folder in reports.glob("sglang-*"):
        files = [folder / f"{suite}.xml" for suite in _SUITES]
        broken = {"translation": "failed", "load_target": "failed", "tests": "0"}
        version = folder.name.removeprefix("sglang-")
        results[version] = summarise(files) if all(map(Path.exists, files)) else broken
    lines = [f' "{v}": {json.dumps(results[v])}' for v in catalogue.versions() if v in results]
    RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def load() -> Results:
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def levels() -> dict[str, tuple[str, ...]]:
    """The level in each column, for every release."""
    results, on_gpu, rows = load(), gpu_results.load(), {}
    for version in catalogue.versions():
        result = results.get(version, {})
        target = (
            result.get("load_target", "read")
            if catalogued(version).since(FIRST_RELEASE)
            else "refused"
        )
        if target == "run on CPU" and version in on_gpu:
            target = "failed on GPU" if on_gpu[version]["failed"] else "run on GPU"
        rows[version] = (result.get("translation", "read"), target, *server_results.levels(version))
    return rows


def table() -> str:
    return _table(levels())


def summary() -> str:
    groups: dict[tuple[str, ...], list[str]] = {}
    for version, row in levels().items():
        groups.setdefault(row, []).append(version)
    return _table({_closed_spans(versions): row for row, versions in groups.items()})


def _table(rows: dict[str, tuple[str, ...]]) -> str:
    titles = ("SGLang", "Translation", "`load_target`", *server_results.COLUMNS.values())
    lines = [f"| {' | '.join(titles)} |", "|---" * len(titles) + "|"]
    return "\n".join([*lines, *(f"| {name} | {' | '.join(row)} |" for name, row in rows.items())])


def _closed_spans(versions: list[str]) -> str:
    """Nothing is claimed about releases after the newest."""
    newest = catalogue.versions()[-1]
    spans = catalogue.spans(versions).replace(f"{newest} and later", newest)
    return spans.replace("and later", f"to {newest}")
