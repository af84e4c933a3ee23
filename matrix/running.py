"""Runs tox environments, and takes their results into the tables."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import sglang_compat

from . import generated, results, schedule
from .paths import REPORTS, ROOT

_UNFINISHED = "unfinished"  # a file among the reports, for as long as a full run has not ended


def run_everything(jobs: int, reports: Path = REPORTS) -> int:
    """After an interruption, the environments that had passed are not run again."""
    marker = reports / _UNFINISHED
    if not marker.exists():
        shutil.rmtree(reports, ignore_errors=True)
        reports.mkdir(parents=True)
        marker.touch()
    passed = [name for name, result in results.in_reports(reports).items() if result.is_current]
    if passed:
        print(f"Resuming after {len(passed)} environments. To start again, delete {marker}.")
    left = [name for name in schedule.release_environments() if name not in passed]
    status = _run_and_record([*left, *schedule.WITHOUT_SGLANG], jobs, reports)
    marker.unlink()
    # This one checks the tables, so it runs after they are written.
    return _tox(["project"], jobs) or status


def refresh(version: str | None, jobs: int, reports: Path = REPORTS) -> int:
    """One release, or else whatever has not passed on this version of the package."""
    wanted = schedule.environments_of(version) if version else _outdated(reports)
    if not wanted:
        print(f"Everything has passed at {sglang_compat.__version__}.")
    return _run_and_record(wanted, jobs, reports)


def _outdated(reports: Path) -> list[str]:
    known = {
        f"{suite}-{version}": result
        for suite, runs in results.load().items()
        for version, result in runs.items()
    }
    # An interrupted run has left reports, and has recorded nothing.
    known.update(results.in_reports(reports))
    current = {name for name, result in known.items() if result.is_current}
    return [name for name in schedule.release_environments() if name not in current]


def _run_and_record(environments: Sequence[str], jobs: int, reports: Path) -> int:
    status = _tox(environments, jobs) if environments else 0
    # Any other unfinished report is from `make test`, which leaves out the slow tests.
    found = results.in_reports(reports).items()
    results.record({name: run for name, run in found if name in environments or run.is_current})
    generated.write()
    return status


def _tox(environments: Sequence[str], jobs: int) -> int:
    options = [f"--parallel={jobs}", "--parallel-no-spinner", "-e", ",".join(environments)]
    return subprocess.run(["tox", "run-parallel", *options], cwd=ROOT, check=False).returncode
