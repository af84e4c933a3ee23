"""The latest result of each test suite on each release, kept in results.json."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from sglang_compat._releases import catalogue

from .paths import MATRIX, PACKAGE, REPORTS
from .reports import Case, Report, read_report
from .source_hash import source_hash

RESULTS = MATRIX / "results.json"
OLDER_MARK = "†"
_LEGEND = f"{OLDER_MARK} This result is from older source code of this package."
_GPU_SETUP = ("device", "devices", "torch", "kernels")


@dataclass(frozen=True)
class Result:
    source: str | None  # the hash of the package that ran, if it is known
    passed: dict[str, bool]  # for each table cell whose tests ran
    problem: str | None = None  # "failed" or "incomplete"; it applies to every cell
    details: dict[str, str] = field(default_factory=dict)

    @property
    def is_success(self) -> bool:
        return self.problem is None and all(self.passed.values())

    def mark(self, current_source: str) -> str:
        return "" if self.source == current_source else OLDER_MARK


Results = dict[str, dict[str, Result]]  # by suite, then by release


def _sglang_cells(case: Case) -> list[str]:
    if not case.properties:  # it broke during collection, so it may belong to either column
        return []
    if case.outcome == "passed" and "runs" not in case.properties:  # an import is not a run
        return []
    return ["load_target" if "target" in case.properties else "translation"]


def _server_cells(case: Case) -> list[str]:
    return [marker for marker in ("server", "updates", "capture") if marker in case.properties]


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
}


def current_source(*, with_checker: bool = False) -> str:
    return source_hash(PACKAGE, with_checker=with_checker)


def with_legend(table: str) -> str:
    return f"{table}\n\n{_LEGEND}" if OLDER_MARK in table else table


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


def record(reports: Path = REPORTS) -> None:
    """Each tox environment makes its folder as it starts. The others keep their earlier result."""
    results = load()
    for name, suite in _CPU_SUITES.items():
        for folder in reports.glob(f"{name}-*"):
            version = folder.name.removeprefix(f"{name}-")
            run = [read_report(folder / file) for file in suite.reports]
            results[name][version] = _summarise(run, suite.cells_of)
    save(results)


def _summarise(reports: Sequence[Report], cells_of: Callable[[Case], list[str]]) -> Result:
    """A cell passed if one of its tests passed, and none failed."""
    sources = {report.source for report in reports if report.source}
    is_complete = all(report.is_complete for report in reports) and len(sources) == 1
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
    source = sources.pop() if len(sources) == 1 else None
    return Result(source, dict(sorted(passed.items())), problem)


def record_gpu(path: Path) -> None:
    report = read_report(path)
    if not {"sglang", *_GPU_SETUP} <= report.properties.keys():
        raise SystemExit(f"{path} is not a report of the GPU tests. Run them first.")
    passed, failed = report.count("passed"), report.count("failed")
    if report.properties["device"] == "cpu" or passed + failed == 0:
        raise SystemExit(f"In {path}, no test ran on a GPU. Nothing was recorded.")
    if not report.is_complete and not failed:
        raise SystemExit(f"In {path}, only some of the GPU tests ran. Run all of them.")
    version = report.properties["sglang"]
    if version not in catalogue.versions():
        raise SystemExit(f"SGLang {version} is not in the catalogue. Run `make add` first.")
    details = {name: report.properties[name] for name in _GPU_SETUP}
    details.update(passed=str(passed), skipped=str(report.count("skipped")), failed=str(failed))
    results = load()
    results["gpu"][version] = Result(report.source, {"load_target": not failed}, details=details)
    save(results)
