"""With `written_for`, the real `ServerArgs` leaves off what that release turned off by itself."""

import argparse
import json

import pytest

import sglang_compat as sc
from sglang_compat._options.rules.prefill_obstacles import obstacles_among
from tests.probed import combinations
from tests.probed.combinations import (
    FEATURES,
    PAIRS,
    REFUSED,
    SINGLES,
    recorded,
    turned_off,
    turned_off_by,
)
from tests.probed.test_resolution import graphs, needs, resolve

pytestmark = pytest.mark.runs
RECORDS = json.loads(combinations.FILE.read_text())


def differences(cases, source):
    found = {}
    for features in cases:
        before, unaided = recorded(RECORDS[source], features), turned_off(features)
        if REFUSED in (before, unaided):
            continue
        now = turned_off(features, written_for=source)
        # More may be off only where the release itself insists.
        if now == REFUSED or not before <= now <= before | unaided:
            found[features] = (before, now)
    return found


@pytest.mark.on(*RECORDS)
def test_the_record_is_what_this_release_does():
    assert combinations.record_installed() == RECORDS[sc.get_release().basis]


@pytest.mark.parametrize("source", RECORDS)
def test_each_feature_keeps_its_side_effects(source):
    assert sum(turned_off(features) != REFUSED for features in SINGLES) > len(SINGLES) / 2
    assert differences(SINGLES, source) == {}


@pytest.mark.on("0.5.15.post1", "newest")
@pytest.mark.parametrize("source", RECORDS)
def test_each_pair_keeps_its_side_effects(source):
    assert differences(PAIRS, source) == {}


def test_the_table_of_obstacles_says_when_this_release_turns_prefill_graphs_off():
    needs("0.5.10")
    rarer = [
        {"enable_symm_mem": True},
        {"cpu_offload_gb": 1},
        {"load_format": "gguf"},
        {"expert_distribution_recorder_mode": "stat"},
        {"enable_eplb": True, "ep_size": 2},
        {"dcp_size": 2},
        {"debug_cuda_graph": True},
        {"moe_a2a_backend": "mooncake"},
        {"moe_a2a_backend": "deepep", "enable_two_batch_overlap": True},
    ]
    if not sc.get_release().since("0.5.17"):  # later it depends on the attention backend
        rarer.append({"attn_cp_size": 2})
    cases = [FEATURES[name] for name in FEATURES if name != "no graphs"] + rarer
    answers = [(options, turned_off_by(options)) for options in cases]
    wrong = [
        options
        for options, off in answers
        if off != REFUSED
        and ("prefill graphs" in off) != bool(obstacles_among(options, sc.get_release()))
    ]
    assert wrong == []


@pytest.mark.parametrize("written_for", [None, "0.5.12", "1.0.1"])
def test_the_memory_saver_never_meets_a_runner_that_raises_with_it(monkeypatch, written_for):
    needs("0.5.14")
    import inspect

    from sglang.srt.model_executor.runner_backend import breakable_cuda_graph_backend

    source = inspect.getsource(breakable_cuda_graph_backend)
    raises = '"Breakable CUDA graph is not compatible with memory saver mode"' in source
    default = resolve()[1].cuda_graph_config.prefill.backend
    monkeypatch.setenv("SGLANG_MEMORY_SAVER_CUDA_GRAPH", "true")
    _, state = resolve(enable_memory_saver=True, written_for=written_for)
    assert graphs(state) == (True, not (raises and default == "breakable"))


def test_the_namespace_has_the_long_names_of_sglangs_own_parser():
    from sglang.srt.server_args import ServerArgs

    ours, theirs = argparse.ArgumentParser(), argparse.ArgumentParser()
    sc.add_arguments(ours)
    ServerArgs.add_cli_args(theirs)
    words = ["--model-path", "m", "--tp-size", "4", "--data-parallel-size", "2"]
    first, second = (
        {n: v for n, v in vars(parser.parse_args(words)).items() if n.endswith("_parallel_size")}
        for parser in (ours, theirs)
    )
    assert first == second
