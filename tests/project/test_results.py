"""From a test run, through its report, to the support tables."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

import sglang_compat as sc
from matrix import family_table, results, running, support
from matrix.paths import ROOT
from matrix.reports import read_report

TODAY = sc.__version__
FAILED, SKIPPED = "<failure/>", "<skipped/>"
BROKEN_IMPORT = "<testcase><error/></testcase>"


@pytest.fixture(autouse=True)
def _no_results(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "RESULTS", tmp_path / "results.json")


def properties(values):
    items = "".join(f'<property name="{name}" value="{values[name]}"/>' for name in values)
    return f"<properties>{items}</properties>"


def case(*markers, outcome="", **values):
    return {**dict.fromkeys(markers, ""), **values}, outcome


def report(*cases, tested=TODAY, not_reached=0, extra=""):
    of_the_run = {"tested": tested, "suite_size": len(cases) + not_reached}
    body = "".join(
        f"<testcase>{properties({**of_the_run, **values})}{outcome}</testcase>"
        for values, outcome in cases
    )
    return f"<testsuites><testsuite>{extra}{body}</testsuite></testsuites>"


@pytest.fixture
def record(tmp_path):
    def record(environment, **reports):
        shutil.rmtree(tmp_path / "reports", ignore_errors=True)
        folder = tmp_path / "reports" / environment
        folder.mkdir(parents=True)
        for name, text in reports.items():
            (folder / f"{name}.xml").write_text(text)
        results.record(results.in_reports(folder.parent))

    return record


BOTH = (case("runs"), case("target", "runs"))
PROBED = report(case())


@pytest.mark.parametrize(
    ("real", "expected"),
    [
        (report(*BOTH), ("run on CPU", "run on CPU")),
        (report(case()), ("not run", "not run")),
        (report(case("runs"), case("target", "runs", outcome=SKIPPED)), ("run on CPU", "not run")),
        (report(case("target", outcome=FAILED), *BOTH), ("run on CPU", "failed")),
        (report(*BOTH, case(outcome=FAILED)), ("failed", "run on CPU")),
        (report(*BOTH, extra=BROKEN_IMPORT), ("failed", "failed")),
        (report(*BOTH, not_reached=1), ("incomplete", "incomplete")),
        (report(*BOTH)[:-9], ("incomplete", "incomplete")),
        (report(*BOTH, tested="0.1"), ("incomplete", "incomplete")),
    ],
    ids=range(9),
)
def test_the_table_claims_only_what_ran(record, real, expected):
    record("sglang-0.5.9", real=real, probed=PROBED)
    assert support.rows()["0.5.9"][:2] == expected


def test_a_crash_replaces_a_pass_and_other_releases_keep_theirs(record):
    passing = report(case("server"), case("updates"), case("capture"))
    record("servers-0.5.9", servers=passing)
    record("servers-0.5.10", servers=passing)
    record("servers-0.5.10")
    assert support.rows()["0.5.9"][2:5] == ("run on CPU",) * 3
    assert support.rows()["0.5.10"][2:5] == ("incomplete",) * 3


EAGLE3, DFLASH = case(algorithm="EAGLE3"), case(algorithm="DFlash")


@pytest.mark.parametrize(
    ("drafts", "expected"),
    [
        (report(EAGLE3, DFLASH, case()), "EAGLE3 and DFlash on CPU"),
        (report(EAGLE3, case(algorithm="DFlash", outcome=SKIPPED)), "EAGLE3 on CPU"),
        (report(EAGLE3, case(algorithm="DFlash", outcome=FAILED)), "failed"),
        (report(EAGLE3, DFLASH, case(outcome=FAILED)), "failed"),
        (report(EAGLE3, not_reached=1), "incomplete"),
        (report(case()), "not run"),
    ],
    ids=range(6),
)
def test_the_table_names_only_the_drafts_that_were_served(record, drafts, expected):
    record("drafts-0.5.12", drafts=drafts)
    assert support.rows()["0.5.12"][5] == expected


def test_a_row_names_the_oldest_version_that_was_tested(record):
    record("servers-0.5.9", servers=report(case("server"), tested="0.10.0"))
    assert support.rows()["0.5.9"][-1] == "0.10.0"
    record("fixes-0.5.9", fixes=report(case(), tested="0.9.0"))
    row = "| 0.5.9 | not run | not run | run on CPU | not run | not run | not run | run on CPU | 0.9.0 |"
    assert row in support.table()


def test_families_of_other_releases_are_listed_below_the_table(record):
    text = case(family="Qwen3", feature="text")
    fp8 = case(family="Qwen3", feature="FP8", outcome=FAILED)
    record("families-0.5.9", families=report(text, not_reached=1))
    record("families-0.5.14", families=report(text, fp8))
    record("families-0.5.19", families=report(text, tested="0.1"))
    lines = family_table.table().splitlines()
    assert lines[0] == "| Family | SpecForge configs | 0.5.9 | 0.5.14 |"
    assert "| Qwen3 | 21 | **incomplete** | text, **FP8 failed** |" in lines
    assert "| **Configs on a compared family** | **64** | **0** | **21** |" in lines
    assert "| 0.5.19 | Qwen3: text | 0.1 |" in lines


@pytest.fixture
def tox(tmp_path, monkeypatch):
    """Three environments. Each leaves a report, unless the run is interrupted before it."""
    tox = SimpleNamespace(ran=[], interrupt_at=None, failing=(), reports=tmp_path / "reports")

    def run(environments, jobs):
        for name in (name for name in environments if name in FIXES):
            (tox.reports / name).mkdir(parents=True, exist_ok=True)
            if name == tox.interrupt_at:
                tox.interrupt_at = None
                raise KeyboardInterrupt
            tox.ran.append(name)
            outcome = FAILED if name in tox.failing else ""
            (tox.reports / name / "fixes.xml").write_text(report(case(outcome=outcome)))
        return int(any(name in tox.failing for name in environments))

    monkeypatch.setattr(running, "_tox", run)
    monkeypatch.setattr(running.generated, "write", lambda: None)
    monkeypatch.setattr(running.schedule, "release_environments", lambda: FIXES)
    return tox


FIXES = ["fixes-0.5.9", "fixes-0.5.10", "fixes-0.5.11"]


def test_a_full_run_resumes_where_it_stopped_and_the_next_starts_afresh(tox):
    tox.interrupt_at = FIXES[1]
    with pytest.raises(KeyboardInterrupt):
        running.run_everything(2, tox.reports)
    assert running.run_everything(2, tox.reports) == 0
    assert tox.ran == FIXES
    assert [run.is_current for run in results.load()["fixes"].values()] == [True] * 3
    running.run_everything(2, tox.reports)
    assert tox.ran == FIXES * 2


def test_a_refresh_runs_what_failed_or_was_tested_at_another_version(tox, record):
    record(FIXES[0], fixes=report(case(), tested="0.1"))
    record(FIXES[1], fixes=report(case()))
    tox.failing = [FIXES[2]]
    assert running.refresh(None, 2, tox.reports) == 1
    tox.failing = []
    assert running.refresh(None, 2, tox.reports) == 0
    assert tox.ran == [FIXES[0], FIXES[2], FIXES[2]]


SUITE = """
import os, pytest
def test_first(): pass
@pytest.mark.skip
def test_skipped(): pass
def test_last():
    {last}
"""


@pytest.mark.parametrize(
    ("last", "arguments", "is_complete"),
    [
        ("pass", ["."], True),
        ("raise KeyboardInterrupt", ["."], False),
        ("pass", [".", "-k", "first"], False),
        ("pass", ["test_suite.py"], False),
    ],
)
def test_a_real_report_has_the_version_and_shows_a_partial_run(
    tmp_path, monkeypatch, last, arguments, is_complete
):
    (tmp_path / "test_suite.py").write_text(SUITE.format(last=last))
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "--junitxml=report.xml"]
    subprocess.run([*command, *arguments], cwd=tmp_path, check=False)
    written = read_report(tmp_path / "report.xml")
    assert (written.tested, written.is_complete) == (TODAY, is_complete)
