"""What the builders remember about the environment holds in real child processes."""

import json
import multiprocessing
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import sglang_compat as sc
from sglang_compat._runtime import environment
from tests.builds import server_args_source

STATE, SPEC, CUTLASS = "SGLANG_COMPAT_STATE", "SGLANG_ENABLE_SPEC_V2", "SGLANG_CUTLASS_MOE"
TRANSPORT, DELAY = "SGLANG_USE_CUDA_IPC_TRANSPORT", "SGLANG_PREFILL_DELAYER_MAX_DELAY_PASSES"
ENGINE = """
import os

kill_process_tree = None

class Engine:
    tokenizer_manager = run_scheduler_process_func = None

    def __init__(self, server_args):
        self.environment = dict(os.environ)
"""
WORKER = """
import json, os, pickle, sys
import sglang_compat as sc

given = pickle.load(sys.stdin.buffer)
if "server_args" in given:
    print(json.dumps(sc.engine(**given).environment))
else:
    args = sc.server_args(**{"model_path": "m", **given})
    print(json.dumps({**vars(args), **os.environ}))
"""


@pytest.fixture
def on(install, tmp_path):
    def on(version, resolution="pass"):
        source = (
            f"{server_args_source(version)}    def __post_init__(self):\n        {resolution}\n"
        )
        install(version, "import os\n" + source)
        (tmp_path / "sglang/srt/entrypoints").mkdir()
        (tmp_path / "sglang/srt/entrypoints/engine.py").write_text(ENGINE)

    return on


@pytest.fixture
def worker(tmp_path):
    """The fields and variables that a builder ends up with, in a process that gets `env`."""

    def worker(env, **options):
        path = os.pathsep.join(map(str, (tmp_path, Path(sc.__file__).parents[1])))
        output = subprocess.check_output(
            [sys.executable, "-c", WORKER],
            input=pickle.dumps(options),
            env={**env, "PYTHONPATH": path},
        )
        return json.loads(output)

    return worker


def delay_of_a_new_builder():
    return sc.server_args(model_path="m").prefill_delayer_max_delay_passes


@pytest.mark.parametrize(
    ("release", "name", "value", "options", "field", "expected"),
    [
        ("0.5.18", CUTLASS, "1", {}, "moe_runner_backend", "cutlass"),
        ("1.0.1", SPEC, "0", {"speculative_algorithm": "EAGLE3"}, "disable_overlap_schedule", True),
    ],
)
def test_a_variable_that_became_an_option_reaches_a_worker_by_name(
    on, worker, release, name, value, options, field, expected
):
    on(release)
    os.environ[name] = value
    sc.server_args(model_path="m")
    sc.server_args(model_path="m", **options)
    assert worker({name: os.environ[name]}, **options)[field] == expected


def test_a_variable_that_the_release_refuses_reaches_a_worker_in_the_record(on, worker):
    on("1.0.1")
    os.environ[DELAY] = "7"
    with pytest.warns(sc.CompatWarning, match=f"does not start while {DELAY} is set"):
        sc.server_args(model_path="m")
    assert DELAY not in os.environ
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(delay_of_a_new_builder) == delay_of_a_new_builder() == 7
    assert worker({STATE: os.environ[STATE]})["prefill_delayer_max_delay_passes"] == 7
    assert worker({**os.environ, DELAY: "9"})["prefill_delayer_max_delay_passes"] == 9


def test_a_derived_variable_is_no_input_in_a_worker_unless_it_was_changed(on, worker):
    on("0.5.9")
    sc.server_args(model_path="m", enable_beta_spec=True)
    assert SPEC not in worker(os.environ)
    assert worker(os.environ, enable_beta_spec=False)[SPEC] == "0"
    assert worker({**os.environ, SPEC: "0"})[SPEC] == "0"
    assert SPEC not in worker({STATE: os.environ[STATE]})


def test_what_sglang_overwrote_is_the_users_again_in_a_worker_but_not_for_an_engine(on, worker):
    on("0.5.9", "self.port == 1 and os.environ.update(SGLANG_LOG_MS='1')")
    os.environ["SGLANG_LOG_MS"] = "0"
    args = sc.server_args(model_path="m", port=1)
    assert worker(os.environ)["SGLANG_LOG_MS"] == "0"
    assert worker(os.environ, server_args=args)["SGLANG_LOG_MS"] == "1"


def test_what_a_later_resolution_writes_is_no_input_in_a_worker(on, worker):
    on("0.5.21")
    sc.server_args(model_path="m")
    os.environ[TRANSPORT] = "0"  # as resolve_once does
    assert TRANSPORT not in worker(os.environ, mm_feature_transport="cuda_ipc")


def test_server_args_bring_their_variables_to_an_engine(on, worker):
    on("0.5.9")
    with_it = sc.server_args(model_path="m", enable_beta_spec=True)
    assert worker({}, server_args=with_it)[SPEC] == "1"
    without = sc.server_args(model_path="m")
    assert sc.engine(server_args=with_it).environment[SPEC] == "1"
    assert SPEC not in sc.engine(server_args=without).environment
    os.environ[SPEC] = "0"
    with pytest.warns(sc.CompatWarning, match=f"built with {SPEC}=1"):
        assert sc.engine(server_args=with_it).environment[SPEC] == "0"


def test_an_engine_whose_schedulers_cannot_be_repaired_is_refused(on, tmp_path):
    on("0.5.9")
    without_an_entry = ENGINE.replace("run_scheduler_process_func = ", "")
    (tmp_path / "sglang/srt/entrypoints/engine.py").write_text(without_an_entry)
    with pytest.raises(sc.CompatError, match="no known way to run code in its schedulers"):
        sc.engine(model_path="m")


def test_prepared_options_and_variables_are_all_that_a_child_needs(on, worker):
    on("0.5.9")
    sc.server_args(model_path="m", enable_beta_spec=True)
    result = environment.prepare({"enable_beta_spec": True}, None, (), True)
    assert worker(result.env, **result.kwargs)[SPEC] == "1"


def test_secrets_are_remembered_but_not_handed_on(on):
    secrets = {"SGLANG_STORE_KEY": "hush", "SGLANG_STORE": "redis://me:hush@localhost"}
    on("0.5.9", f"self.port == 1 and os.environ.update({secrets!r}, SGLANG_LOG_MS='1')")
    sc.server_args(model_path="m", port=1)
    assert "hush" not in os.environ[STATE]
    sc.server_args(model_path="m")
    assert os.environ.keys().isdisjoint([*secrets, STATE])


@pytest.mark.parametrize(
    "state",
    ["{consumed", "[]", '{"PATH": ["a", "b"]}', '{"SGLANG_X": [1, null]}'],
)
def test_a_damaged_state_is_refused(on, state):
    on("0.5.9")
    os.environ[STATE] = state
    with pytest.raises(sc.CompatError, match=f"{STATE} was changed"):
        sc.server_args(model_path="m")
