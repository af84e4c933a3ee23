"""The latest result of each test suite on each release, kept in results.json."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import sglang_compat
from sglang_compat._releases import catalogue

from .paths import MATRIX, REPORTS
from .reports import Case, Report, read_report

RESULTS = MATRIX / "results.json"


@dataclass(frozen=True)
class Result:
    tested: str | None  # the version of this package that ran, if any test did
    passed: dict[str, bool]  # for each table cell whose tests ran
    problem: str | None = None  # "failed" or "incomplete"; it applies to every cell
    details: dict[str, str] = field(default_factory=dict)

    @property
    def is_success(self) -> bool:
        return self.problem is None and all(self.passed.values())

    @property
    def is_current(self) -> bool:
        return self.is_success and self.tested == sglang_compat.__version__


Results = dict[str, dict[str, Result]]  # by suite, then by release


def _sglang_cells(case: Case) -> list[str]:
    if not case.properties:  # it broke during collection, so it may belong to either column
        return []
    if case.outcome == "passed" and "runs" not in case.properties:  # an import is not a run
        return []
    return ["load_target" if "target" in case.properties else "translation"]


def _server_cells(case: Case) -> list[str]:
    return [marker for marker in ("server", "updates", "capture") if marker in case.properties]


def _draft_cells(case: Case) -> list[str]:
    """The plain serving tests name their algorithm. Any other failure fails the whole cell."""
    return [case.properties["algorithm"]] if "algorithm" in case.properties else []


def _family_cells(case: Case) -> list[str]:
    if "family" not in case.properties:
        return []
    return [f"{case.properties['family']}: {case.properties['feature']}"]


@dataclass(frozen=True)
class _Suite:
    reports: tuple[str, ...]
    cells_of: Callable[[Case], list[str]]


_CPU_SUITES = {
    "sglang": _Suite(("real.xml", "probed.xml"), _sglang_cells),
    "servers": _Suite(("servers.xml",), _server_cells),
    "families": _Suite(("families.xml",), _family_cells),
    "fixes": _Suite(("fixes.xml",), lambda case: ["fixes"]),
    "drafts": _Suite(("drafts.xml",), _draft_cells),
}


def load() -> Results:
    stored = json.loads(RESULTS.read_text(encoding="utf-8")) if RESULTS.exists() else {}
    return {
        suite: {version: Result(**fields) for version, fields in stored.get(suite, {}).items()}
        for suite in (*_CPU_SUITES, "gpu")
    }


def save(results: Results) -> None:
    stored = {
        suite: {
            version: asdict(runs[version]) for version in catalogue.versions() if version in runs
        }
        for suite, runs in results.items()
    }
    RESULTS.write_text(json.dumps(stored, indent=1) + "\n", encoding="utf-8")


def in_reports(reports: Path = REPORTS) -> dict[str, Result]:
    """By tox environment. Each one makes its folder as it starts."""
    found = {}
    for name, suite in _CPU_SUITES.items():
        for folder in reports.glob(f"{name}-*"):
            run = [read_report(folder / file) for file in suite.reports]
            found[folder.name] = _summarise(run, suite.cells_of)
    return found


def record(by_environment: Mapping[str, Result]) -> None:
    """Any other environment keeps its earlier result."""
    results = load()
    for environment, result in by_environment.items():
        suite, _, version = environment.partition("-")
        results[suite][version] = result
    save(results)


def _summarise(reports: Sequence[Report], cells_of: Callable[[Case], list[str]]) -> Result:
    """A cell passed if one of its tests passed, and none failed."""
    versions = {report.tested for report in reports if report.tested}
    is_complete = all(report.is_complete for report in reports) and len(versions) == 1
    problem = None if is_complete else "incomplete"
    passed: dict[str, bool] = {}
    for report in reports:
        for case in report.cases:
            cells = cells_of(case)
            if case.outcome == "failed" and not cells:
                problem = "failed"
            elif case.outcome == "failed":
                passed.update(dict.fromkeys(cells, False))
            elif case.outcome == "passed":
                for cell in cells:
                    passed.setdefault(cell, True)
    tested = versions.pop() if len(versions) == 1 else None
    return Result(tested, dict(sorted(passed.items())), problem)
