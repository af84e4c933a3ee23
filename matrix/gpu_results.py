"""What ran on a GPU. It is kept apart, so that a run of the CPU matrix does not erase it."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from sglang_compat._releases import catalogue

from .paths import MATRIX

RESULTS = MATRIX / "gpu-results.json"
_SETUP = ("device", "devices", "torch", "kernels")
_COUNTS = ("passed", "skipped", "failed")


def load() -> dict[str, dict[str, Any]]:
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def record(report: Path) -> None:
    """A release keeps its latest run."""
    try:
        root = ElementTree.parse(report)
        setup = {item.attrib["name"]: item.get("value") for item in root.iter("property")}
        version, run = setup["sglang"], {name: setup[name] for name in _SETUP}
    except (ElementTree.ParseError, KeyError):
        raise SystemExit(f"{report} is not a report of the GPU tests. Run them first.") from None
    outcomes = Counter(map(_outcome, root.iter("testcase")))
    if run["device"] == "cpu" or not (outcomes["passed"] or outcomes["failed"]):
        raise SystemExit(f"In {report}, no test ran on a GPU. Nothing was recorded.")
    if version not in catalogue.versions():
        raise SystemExit(f"SGLang {version} is not in the catalogue. Run `make add` first.")
    results = {**load(), version: {**run, **{name: outcomes[name] for name in _COUNTS}}}
    ordered = {known: results[known] for known in catalogue.versions() if known in results}
    RESULTS.write_text(json.dumps(ordered, indent=1) + "\n")


def _outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "passed" if case.find("skipped") is None else "skipped"


def table() -> str:
    rows = [
        f"| {version} | {run['devices']} x {run['device']} | {run['torch']} | {run['kernels']} | "
        f"{run['passed']} | {run['skipped']} | {run['failed']} |"
        for version, run in load().items()
    ]
    if not rows:
        return "No run on a GPU has been recorded."
    header = "| SGLang | Devices | torch | Kernels | Passed | Skipped | Failed |"
    return "\n".join([header, "|---|---|---|---|---|---|---|", *rows])
