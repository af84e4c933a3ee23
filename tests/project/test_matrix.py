import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

import sglang_compat as sc
from matrix import catalogue, generated, meanings, results, schedule, wheels
from matrix.paths import CACHE, PACKAGE, REQUIREMENTS, ROOT
from matrix.schedule import FAMILY_RELEASES
from tests.samples import RELEASES


def test_generated_files_are_current():
    stale = [
        path.name for path, text in generated.expected().items() if path.read_text("utf-8") != text
    ]
    assert stale == [], "Run `python -m matrix generate`."


def test_the_catalogue_and_the_pins_list_the_same_releases():
    assert {path.stem for path in REQUIREMENTS.glob("[0-9]*.txt")} == set(RELEASES)
    for name in ("common", *RELEASES):
        lines = (REQUIREMENTS / f"{name}.txt").read_text().splitlines()[1:]
        assert all(re.fullmatch(r"[\w.-]+==[\w.]+", line) for line in lines)
        assert name == "common" or lines[0] == f"sglang=={name}"


def test_every_release_has_a_result_and_no_result_is_a_failure():
    recorded = results.load()
    assert {*recorded["sglang"], *recorded["servers"]} == set(RELEASES), "run: make matrix"
    failures = [
        f"{suite}-{version}"
        for suite, runs in recorded.items()
        for version, result in runs.items()
        if not result.is_success
    ]
    assert failures == []


def test_every_release_runs_with_its_environments_next_to_each_other():
    names = schedule.release_environments()
    for version in RELEASES:
        assert names[names.index(f"sglang-{version}") + 1] == f"servers-{version}"
    assert {f"families-{version}" for version in FAMILY_RELEASES} <= set(names)
    assert names[0] == f"sglang-{RELEASES[-1]}"


def test_the_lowest_environment_holds_the_lower_bounds():
    project = (ROOT / "pyproject.toml").read_text()
    required = re.search(r"^dependencies = \[(.*?)^\]", project, re.S | re.M)[1]
    bounds = re.findall(r'^ +"([\w-]+)(?:>=)?([\d.]*)', required, re.M)
    pins = re.findall(r"lowest: ([\w-]+)==([\d.]+)", (ROOT / "tox.ini").read_text())
    assert bounds == pins != []


@pytest.mark.slow
def test_withholding_a_release_and_adding_it_back(tmp_path):
    copy = tmp_path / "checkout"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    releases = catalogue.load()
    del releases["1.0.1"]
    catalogue.save(releases, copy)
    (copy / "matrix" / "requirements" / "1.0.1.txt").unlink()
    rules = copy / "compat" / "sglang_compat" / "_options" / "rules" / "options.py"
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
        "SERVER_ARGS_IS_A_STRUCT: ServerArgs is not a dataclass",
        "Symbols that are gone, or renamed (",
    ):
        assert line in result.stdout
    assert result.returncode == 1
    # This also shows that the catalogue is stored as the generator writes it.
    for path in [*PACKAGE.rglob("*.json"), ROOT / "matrix" / "internals.json"]:
        is_restored = (copy / path.relative_to(ROOT)).read_bytes() == path.read_bytes()
        assert is_restored, path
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
