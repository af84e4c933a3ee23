"""The examples of 0.2.0 that need no SGLang.

test_released_manual.py, in tests/real and in tests/servers, runs the others.
"""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

import sglang_compat as sc
from matrix.paths import ROOT
from sglang_compat._cli import main
from tests.docs import commands_in
from tests.promises.manual import BLOCKS, blocks, commands

PRINTING = [block.text for block in BLOCKS if block.language == "python" and "print(" in block.text]
SESSIONS = [block.text for block in BLOCKS if block.language == "console"]


def test_no_example_is_lost():
    assert (len(BLOCKS), len(PRINTING), len(SESSIONS)) == (43, 6, 5)


@pytest.mark.parametrize("code", PRINTING, ids=range(len(PRINTING)))
def test_python_prints_what_its_comments_say(code, capsys):
    exec(code, {"sc": sc})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^\s*# (.*)", code, re.M)


@pytest.mark.parametrize("session", SESSIONS, ids=range(len(SESSIONS)))
def test_a_command_still_prints_each_line_that_was_shown(session, tmp_path, monkeypatch, capsys):
    """The wording of a finding was not promised."""
    monkeypatch.chdir(tmp_path)
    for words, shown in commands_in(session):
        assert main(words) == int("error:" in shown)
        printed = "".join(capsys.readouterr())
        lines = re.sub(r"(?<=: error:).*|^\.\.\.$", "", shown, flags=re.M).splitlines()
        assert [line for line in lines if line not in printed] == []


def status_of_check(folder, files, *flags):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return main(["check", str(folder), *flags])


BROKEN = "sglang serve --cuda-graph-max-bs 8\n"
TRAINER = "python train.py --sglang-cuda-graph-max-bs 8\n"


@pytest.mark.parametrize(
    ("page", "allowed"),
    [
        ("migrate-rl.md", {"train.sh": TRAINER}),
        ("check.md", {"train.sh": TRAINER, "docs/archive/old.sh": BROKEN, "patched.sh": "sglang serve --enable-spec-capture\n"}),
    ],
)  # fmt: skip
def test_the_settings_of_check_keep_their_meaning(page, allowed, tmp_path):
    (settings,) = blocks(page, "toml")
    assert status_of_check(tmp_path, allowed, "--release=1.0.1") == 1
    assert status_of_check(tmp_path, {"pyproject.toml": settings}) == 0
    assert status_of_check(tmp_path, {"serve.sh": BROKEN}) == 1


def test_the_pre_commit_config_names_a_hook_that_takes_its_flags(tmp_path, monkeypatch):
    (config,) = blocks("check.md", "yaml")
    (used,) = yaml.safe_load(config)["repos"][0]["hooks"]
    hooks = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    (hook,) = (hook for hook in hooks if hook["id"] == used["id"])
    monkeypatch.chdir(tmp_path)
    for script, status in ((BROKEN, 1), ("sglang serve --tp-size 2\n", 0)):
        Path("serve.sh").write_text(script)
        assert main([*hook["entry"].split()[1:], *used["args"]]) == status


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_make_has_each_target_and_passes_on_its_release():
    """A dry run, since these targets download releases, or run these very tests."""
    scripts = blocks("README.md", "sh") + blocks("architecture.md", "sh")
    for program, target, *variables in (words for text in scripts for words in commands(text)):
        dry_run = [program, "--dry-run", target, *variables]
        printed = subprocess.check_output(dry_run, cwd=ROOT, text=True)
        assert all(variable.partition("=")[2] in printed for variable in variables)
