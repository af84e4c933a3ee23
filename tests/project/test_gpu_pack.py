"""From the parts of a GPU run, through their reports, to the support tables."""

import json
import os
import sys

import psutil
import pytest

from matrix import gpu_results, pack_main, packing, results, support
from matrix.paths import ROOT

SETUP = {
    "tested": "0.3.0",
    "sglang": "0.5.9",
    "rehearsal": False,
    "device": "H100",
    "devices": 1,
    "torch": "2.11",
    "kernels": "all",
}
CONFTEST = f"""
import os, pathlib
from tests.gpu.report import Report

def pytest_configure(config):
    config.pluginmanager.register(Report(pathlib.Path(os.environ["REPORT"]), {SETUP}))
"""
TESTS = """
import os, pathlib, subprocess, sys, time, pytest

@pytest.fixture
def resource():
    yield
    assert os.environ["FAULT"] != "teardown"

def test_first():
    pass

def test_skipped():
    pytest.skip("needs FlashInfer")

def test_second(resource):
    if os.environ["FAULT"] == "hang":
        rank = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
        pathlib.Path("rank").write_text(str(rank.pid))
        time.sleep(100)
"""


@pytest.fixture
def reports(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "RESULTS", tmp_path / "results.json")
    (tmp_path / "reports").mkdir()
    return tmp_path / "reports"


@pytest.fixture
def run(tmp_path, reports):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_some.py").write_text(TESTS)

    def run(part, *arguments, fault="", seconds=100):
        env = {**os.environ, "PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        env |= {"REPORT": str(reports / f"{part}.json"), "FAULT": fault}
        command = [sys.executable, "-m", "pytest", *arguments]
        return pack_main.run_within(seconds, command, tmp_path, env)

    return run


def write(reports, part, outcomes, suite=("a", "b"), **changes):
    tests = {name: {"outcome": outcome} for name, outcome in outcomes.items()}
    content = {"setup": {**SETUP, **changes}, "suite": suite, "tests": tests}
    (reports / f"{part}.json").write_text(json.dumps(content))


def assert_refused(reports, message):
    with pytest.raises(SystemExit, match=message):
        gpu_results.record_gpu(reports)
    assert results.load()["gpu"] == {}


def test_parts_are_recorded_once_all_have_run(run, reports):
    assert run("one", "-k", "first or skipped")
    assert_refused(reports, "test_second")
    assert run("two", "-k", "second")
    gpu_results.record_gpu(reports)
    assert results.load()["gpu"]["0.5.9"].is_success
    assert "| 0.5.9 | 1 x H100 | 2.11 | all | 2 | 1 | 0 | 0.3.0 |" in support.gpu_table()


def test_a_chosen_test_is_not_taken_for_the_suite(run, reports):
    assert run("one", "test_some.py::test_first")
    assert_refused(reports, "whole suite")


def test_a_failed_teardown_is_a_failure(run, reports):
    assert not run("one", fault="teardown")
    gpu_results.record_gpu(reports)
    assert support.rows()["0.5.9"][1] == "failed on GPU"


def test_a_part_that_runs_out_of_time_leaves_a_report_and_no_process(run, reports, tmp_path):
    assert not run("one", fault="hang", seconds=8)
    tests = json.loads((reports / "one.json").read_text())["tests"]
    assert [test["outcome"] for test in tests.values()] == ["passed", "skipped", "unfinished"]
    assert_refused(reports, "test_second")
    rank = int((tmp_path / "rank").read_text())
    if psutil.pid_exists(rank):
        _, alive = psutil.wait_procs([psutil.Process(rank)], timeout=2)
        assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"rehearsal": True}, "rehearsal"),
        ({"tested": "0.2.0", "device": "A100"}, "differ in tested, device"),
        ({"suite": ("b",)}, "same, whole suite"),
    ],
)
def test_reports_that_do_not_belong_together_are_refused(reports, second, message):
    write(reports, "one", {"a": "passed"})
    write(reports, "two", {"b": "passed"}, **second)
    assert_refused(reports, message)


def test_a_pass_does_not_hide_a_failure_of_the_same_test(reports):
    write(reports, "one", {"a": "failed"})
    write(reports, "two", {"a": "passed", "b": "passed"})
    gpu_results.record_gpu(reports)
    assert not results.load()["gpu"]["0.5.9"].is_success


def test_a_folder_without_a_result_is_refused(reports):
    assert_refused(reports, "no report")
    write(reports, "one", {"a": "skipped", "b": "skipped"})
    assert_refused(reports, "was skipped")
    write(reports, "one", {"a": "passed", "b": "passed"}, sglang="0.0.1")
    assert_refused(reports, "not in the catalogue")
    (reports / "one.json").write_text("[]")
    assert_refused(reports, "not a report")


def test_each_file_of_gpu_tests_is_in_one_part():
    in_parts = sorted(file for files in pack_main.PARTS.values() for file in files)
    assert in_parts == sorted(path.name for path in (ROOT / "tests" / "gpu").glob("test_*.py"))


def test_a_pack_that_is_too_large_is_not_written(tmp_path, monkeypatch):
    def install(version, folder):
        folder.mkdir()
        (folder / "library.so").write_bytes(os.urandom(200_000))

    monkeypatch.setattr(packing, "_install", install)
    monkeypatch.setattr(packing, "_add_project", lambda folder: None)
    monkeypatch.setattr(packing, "SIZE_LIMIT", 100_000)
    with pytest.raises(SystemExit, match=r"has 0\.2 MB"):
        packing.build("0.5.9", tmp_path / "pack.pyz")
    assert not list(tmp_path.iterdir())
