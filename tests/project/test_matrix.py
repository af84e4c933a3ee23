import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

import sglang_compat as sc
from matrix import catalogue, generated, gpu_results, meanings, support, wheels
from matrix.boundaries import matrix_releases
from matrix.paths import CACHE, CATALOGUE, REQUIREMENTS, ROOT
from tests.samples import RELEASES


def test_generated_files_are_current():
    stale = [
        path.name for path, text in generated.expected().items() if path.read_text("utf-8") != text
    ]
    assert stale == [], "run: python -m matrix generate"


def test_the_catalogue_and_the_pins_list_the_same_releases():
    assert {path.stem for path in REQUIREMENTS.glob("[0-9]*.txt")} == set(RELEASES)
    for name in ("common", *RELEASES):
        lines = (REQUIREMENTS / f"{name}.txt").read_text().splitlines()[1:]
        assert all(re.fullmatch(r"[\w.-]+==[\w.]+", line) for line in lines)
        assert name == "common" or lines[0] == f"sglang=={name}"


def test_every_release_of_the_matrix_has_a_passing_result():
    results = support.load()
    assert [release for release in matrix_releases() if release not in results] == [], (
        "run: make matrix"
    )
    assert [release for release, result in results.items() if "failed" in result.values()] == []


def test_the_lowest_environment_holds_the_lower_bounds():
    bounds = re.findall(r'"(packaging|PyYAML)>=([\d.]+)"', (ROOT / "pyproject.toml").read_text())
    assert bounds == re.findall(r"lowest: (\w+)==([\d.]+)", (ROOT / "tox.ini").read_text()) != []


def case(*marks, outcome=""):
    properties = "".join(f'<property name="{mark}"/>' for mark in marks)
    return f"<testcase><properties>{properties}</properties>{outcome}</testcase>"


@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        ([case("collected")], ("imported", "read")),
        ([case("runs"), case("target", "runs", outcome="<skipped/>")], ("run on CPU", "read")),
        ([case("runs"), case("target", "runs")], ("run on CPU", "run on CPU")),
        (
            [case("runs"), case("target", "runs"), case("target", outcome="<failure/>")],
            ("run on CPU", "failed"),
        ),
        ([case("runs"), case(outcome="<error/>")], ("failed", "failed")),
    ],
)
def test_the_support_table_claims_only_what_ran(tmp_path, cases, expected):
    (tmp_path / "report.xml").write_text(f"<testsuite>{''.join(cases)}</testsuite>")
    result = support.summarise([tmp_path / "report.xml"])
    assert (result["translation"], result["load_target"]) == expected


def gpu_report(folder, device, *outcomes):
    setup = {"sglang": "0.5.9", "device": device, "devices": 1, "torch": "2.11", "kernels": "all"}
    properties = "".join(f'<property name="{n}" value="{value}"/>' for n, value in setup.items())
    cases = "".join(case(outcome=outcome) for outcome in outcomes)
    (folder / "gpu.xml").write_text(
        f"<testsuite><properties>{properties}</properties>{cases}</testsuite>"
    )
    return folder / "gpu.xml"


def test_only_a_passing_run_on_a_gpu_is_called_one(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_results, "RESULTS", tmp_path / "results.json")
    (tmp_path / "text").write_text("3 passed")
    for report in (
        lambda: gpu_report(tmp_path, "cpu", ""),
        lambda: gpu_report(tmp_path, "H100", "<skipped/>"),
        lambda: tmp_path / "text",
    ):
        with pytest.raises(SystemExit):
            gpu_results.record(report())
    assert support.levels()["0.5.9"][1] == "run on CPU"
    gpu_results.record(gpu_report(tmp_path, "H100", "", "<failure/>"))
    assert support.levels()["0.5.9"][1] == "failed on GPU"
    gpu_results.record(gpu_report(tmp_path, "H100", "", "<skipped/>"))
    assert [v for v, row in support.levels().items() if "GPU" in row[1]] == ["0.5.9"]
    assert "| 0.5.9 | 1 x H100 | 2.11 | all | 1 | 1 | 0 |" in gpu_results.table()


def test_withholding_a_release_and_adding_it_back(tmp_path):
    copy = tmp_path / "checkout"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    releases = catalogue.load()
    later = RELEASES[RELEASES.index("1.0.1") :]
    catalogue.save(
        {version: releases[version] for version in releases if version not in later}, copy
    )
    (copy / "matrix" / "requirements" / "1.0.1.txt").unlink()
    rules = copy / "compat" / "sglang_compat" / "_rules" / "options.py"
    rules.write_text(
        rules.read_text().replace('SingleValue("max_host_loras", "max_loaded_loras"),', "")
    )

    env = {**os.environ, "PYTHONPATH": str(copy / "compat"), "SGLANG_COMPAT_CACHE": str(CACHE)}
    command = [sys.executable, "-m", "matrix", "add", "1.0.1"]
    result = subprocess.run(
        command, cwd=copy, env=env, stdout=subprocess.PIPE, text=True, check=False
    )

    removed = sc.get_release("0.5.23").fields.keys() - sc.get_release("1.0.1").fields.keys()
    section = result.stdout.partition("Removed options (14)\n")[2].partition("\n\n")[0]
    assert {line.split(":")[0].strip() for line in section.splitlines()} == removed
    for line in (
        'max_loaded_loras: NEEDS A VERDICT; proposed: SingleValue("max_host_loras", "max_loaded_loras")',
        "enable_dp_attention: has a verdict; SGLang says: use --attn-dp-size",
        'proposed: Choice("tool_call_parser", {"qwen25": "qwen"})',
        'proposed: SingleValue("SGLANG_SYNC_TOKEN_IDS_ACROSS_TP", "SYNC_TOKEN_IDS_ACROSS_TP")',
        "max_prefill_tokens: 16384 -> None",
        'max_prefill_tokens: "The maximum number of tokens in a prefill batch. The real bound',
        "batches managers.schedule_batch:ScheduleBatch.init_new: ",
        "/pause_generation: key admin_if_set -> admin, +control_id",
        "/plugin_weight_update: added",
        "Symbols that are gone, or renamed (",
    ):
        assert line in result.stdout
    assert result.returncode == 1
    assert catalogue.load(copy)["1.0.1"] == releases["1.0.1"]
    assert "    sglang-1.0.1\n" in (copy / "tox.ini").read_text()
    assert "sglang==1.0.1" in (copy / "matrix" / "requirements" / "1.0.1.txt").read_text()


def test_a_value_whose_meaning_moved_shows_in_its_help_and_its_tests():
    name = "disaggregation_decode_host_receive_threshold"
    old, new, later = (
        meanings.read_meanings(wheels.unpacked(version), [name])
        for version in ("0.5.21", "0.5.22", "0.5.23")
    )
    tested, helped = meanings.changes(old, new)
    assert tested == f"{name}: was tested for > 0; now for < 1"
    assert re.search("0 disables.* -> .*1 disables", helped)
    assert meanings.changes(new, later) == []


def test_the_catalogue_is_stored_as_the_generator_writes_it(tmp_path):
    for folder in (CATALOGUE, ROOT / "matrix"):
        (tmp_path / folder.relative_to(ROOT)).mkdir(parents=True)
    catalogue.save(catalogue.load(), tmp_path)
    for path in tmp_path.rglob("*.json"):
        assert path.read_text() == (ROOT / path.relative_to(tmp_path)).read_text()


def test_the_pre_commit_hook_runs_the_check(tmp_path):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    (tmp_path / "a.sh").write_text("sglang serve --cuda-graph-bs 1")
    result = subprocess.run(
        [*hook["entry"].split(), "--release=1.0.1"], cwd=tmp_path, capture_output=True, check=False
    )
    assert (result.returncode, result.stdout[:10]) == (1, b"a.sh:1:14:")


def test_the_workflows_pass_actionlint():
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not installed")
    subprocess.run(["actionlint", *map(str, ROOT.glob(".github/workflows/*.yml"))], check=True)
