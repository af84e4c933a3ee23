"""What hides an engine's keys and ends its processes, where that needs no SGLang."""

import logging
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import psutil
import pytest

import sglang_compat as sc
from sglang_compat._serving import keys
from sglang_compat._serving.engine_processes import EngineProcesses
from sglang_compat._serving.options import check_options


def test_server_info_loses_its_keys_and_nothing_else():
    def info(key):
        options = {"api_key": key, "admin_api_key": None, "served_model_name": "test"}
        return {**options, "launch_command": f"--api-key={key}", "internal_states": [options]}

    assert keys.without_keys(info("test")) == info("<redacted>")


def test_sglangs_log_hides_a_key_in_arguments_and_tracebacks(caplog, monkeypatch):
    monkeypatch.setattr(keys, "_hidden_in_log", [])
    keys.hide_in_log(["k3y"])
    error = ValueError("bad k3y")
    logging.getLogger("sglang.srt").error("100%% of %s", {"a": "k3y"}, exc_info=error)
    logging.getLogger("trainer").error("my own k3y")
    assert "100% of {'a': '<redacted>'}\nValueError: bad <redacted>" in caplog.text
    assert "my own k3y" in caplog.text


@pytest.mark.parametrize(
    ("version", "server"),
    [("0.5.9", "grpc_mode"), ("0.5.23", "smg_grpc_mode"), ("0.5.23", "SGLANG_RUST_SERVER")],
)
def test_a_key_that_another_server_would_show_is_refused(version, server, monkeypatch):
    monkeypatch.setenv(server, "1")
    options, release = {"model_path": "m", server: True}, sc.get_release(version)
    check_options(options, release)
    with pytest.raises(sc.ConflictError, match=f"With {server}.*show it to every client"):
        check_options({**options, "api_key": "k3y"}, release)


def test_the_image_workers_end_with_their_engine():
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    processes = EngineProcesses([])
    processes.tokenizer_manager = SimpleNamespace(mm_processor=SimpleNamespace(cpu_executor=pool))
    with pool, subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        worker = psutil.Process(pool.submit(os.getpid).result())
        processes.end()
        assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE
        other.communicate(b"\n")
    assert other.returncode == 0
