"""Joins the reports that tests/gpu/report.py writes, and takes them into the results."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from sglang_compat._releases import catalogue

from .results import Result, load, save

_SHOWN = ("device", "devices", "torch", "kernels")
_BEST_FIRST = ("skipped", "passed", "unfinished", "failed")


@dataclass(frozen=True)
class _Part:
    setup: dict[str, object]
    suite: list[str] | None  # all tests, those of other parts too
    outcomes: dict[str, str]


def record_gpu(folder: Path) -> None:
    parts = [_read(path) for path in sorted(folder.glob("*.json"))]
    if not parts:
        raise SystemExit(f"{folder} has no report of the GPU tests. Run them first.")
    setup = parts[0].setup
    if any(part.setup["rehearsal"] for part in parts):
        raise SystemExit(f"{folder} has the report of a rehearsal. Only a GPU's can be recorded.")
    differing = [name for name in setup if any(part.setup[name] != setup[name] for part in parts)]
    if differing:
        raise SystemExit(f"The reports differ in {', '.join(differing)}. Keep those of one setup.")
    version = str(setup["sglang"])
    if version not in catalogue.versions():
        raise SystemExit(f"SGLang {version} is not in the catalogue. Run `make add` first.")
    outcomes = _worst_outcomes(parts)
    counts = Counter(outcomes.values())
    if not counts["failed"]:
        _refuse_partial_run(parts, outcomes)
    details = {name: str(setup[name]) for name in _SHOWN}
    details |= {outcome: str(counts[outcome]) for outcome in ("passed", "skipped", "failed")}
    passed = {"load_target": not counts["failed"]}
    results = load()
    results["gpu"][version] = Result(str(setup["tested"]), passed, details=details)
    save(results)


def _read(path: Path) -> _Part:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        outcomes = {name: test["outcome"] for name, test in content["tests"].items()}
        return _Part(content["setup"], content["suite"], outcomes)
    except (ValueError, KeyError, TypeError):
        raise SystemExit(f"{path} is not a report of the GPU tests. Move it away.") from None


def _worst_outcomes(parts: list[_Part]) -> dict[str, str]:
    worst: dict[str, str] = {}
    for part in parts:
        for name, outcome in part.outcomes.items():
            worst[name] = max(outcome, worst.get(name, outcome), key=_BEST_FIRST.index)
    return worst


def _refuse_partial_run(parts: list[_Part], outcomes: dict[str, str]) -> None:
    suite = parts[0].suite
    if suite is None or any(part.suite != suite for part in parts):
        raise SystemExit("The reports do not list the same, whole suite. Run all of tests/gpu.")
    missing = [name for name in suite if outcomes.get(name, "unfinished") == "unfinished"]
    if missing:
        raise SystemExit("\n  ".join(["These GPU tests did not end. Run their parts:", *missing]))
    if "passed" not in outcomes.values():
        raise SystemExit("Every GPU test was skipped. Nothing was recorded.")
