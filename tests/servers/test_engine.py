"""`engine` among the caller's own processes and threads, and what it shows of its keys."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
import torch

import sglang_compat as sc
from matrix.paths import ROOT
from tests import models
from tests.servers.engine_programs import PROMPT
from tests.servers.setup import alive, wait_until

pytestmark = pytest.mark.server


@pytest.fixture
def run(tmp_path):
    """A program's status, facts and log. What it leaves running ends after the test."""
    groups = []

    def run(program, argument=""):
        command = ["-m", "tests.servers.engine_programs", program, models.saved(), tmp_path]
        with (tmp_path / "log").open("w") as file:
            process = subprocess.Popen(
                [sys.executable, *map(str, [*command, argument])],
                stdout=file,
                stderr=file,
                cwd=ROOT,
                start_new_session=True,
            )
        groups.append(process.pid)
        status = process.wait(600)
        log = (tmp_path / "log").read_text()
        assert "\nFACTS " in log, log[-4000:]
        facts = log.partition("\nFACTS ")[2].splitlines()[0]
        return status, json.loads(facts), log

    yield run
    for group in groups:
        with suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)


def tokens_of_transformers():
    ids, model = list(PROMPT["input_ids"]), models.reference(models.saved())
    for _ in range(4):
        ids.append(model(torch.tensor([ids])).logits[0, -1].argmax().item())
    return ids[-4:]


def still_running(pids):
    return alive(psutil.Process(pid) for pid in pids if psutil.pid_exists(pid))


@pytest.mark.on("0.5.1", "0.5.4", "0.5.9", "0.5.20", "newest")
def test_an_engine_ends_only_its_own_processes(run, tmp_path):
    status, facts, log = run("trainer")
    assert status == 0, log[-4000:]
    second_workers = facts.pop("second_workers")
    assert (len(second_workers), still_running(second_workers)) == (2, [])
    assert facts == {
        "is_an_engine": True,
        "model": models.saved(),
        "first_workers": [2, 0],
        "tokens": tokens_of_transformers(),
        "batches": 50,
        "children_live": [True, True, True],
    }
    assert (tmp_path / "written at exit").exists()
    wait_until((tmp_path / "written").exists, 10)
    assert ("server_args=" in log, "k3y" in log) == (True, False)


@pytest.mark.slow
@pytest.mark.on("0.5.4", "0.5.9", "0.5.20", "newest")
def test_an_app_works_off_the_main_thread_and_shows_no_key(run, tmp_path):
    status, facts, log = run("actor", models.HIDDEN)
    assert (status, facts["workers_left"]) == (0, 0), log[-4000:]
    assert facts["tokens"] == tokens_of_transformers()
    assert facts["updated_tokens"] == [0, 0, 0, 0]  # with a norm of zeros, all logits are equal
    assert all("<redacted>" in facts["replies"][index] for index in (0, -1))
    assert ("server_args=" in log, "k3y" in log) == (True, False)  # the log has the replies too
    admin_key = (tmp_path / "admin key").read_text()
    assert bool(admin_key) == sc.get_release().since("1.0.1")
    if admin_key:
        assert admin_key not in log
        assert facts["update_with_users_key"] == 401


@pytest.mark.slow
@pytest.mark.on("0.5.9", "newest")
def test_a_failing_engine_spares_the_callers_children(run, tmp_path):
    status, facts, _ = run("crash")
    assert "did not start" in facts["error"]
    assert (facts["workers_left"], facts["writer_lives"]) == (0, True)
    assert (status, still_running(facts["workers"])) == (-signal.SIGKILL, [])
    wait_until((tmp_path / "written").exists, 10)
