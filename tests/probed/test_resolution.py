"""The state that the real release resolves to, read from its own fields."""

import copy
import os

import pytest

import sglang_compat as sc
from tests import models
from tests.samples import SPECFORGE

pytestmark = pytest.mark.runs
RELEASE = sc.get_release()


def resolve(model=None, **options):
    args = sc.server_args(model_path=model or models.saved(weights=False), **options)
    if not hasattr(args, "resolve_once"):
        return args, args
    from sglang.srt.arg_groups.overrides import resolving_view

    duplicate = copy.deepcopy(args)
    duplicate.resolve_once()
    return args, resolving_view(duplicate)


def graphs(state):
    """Whether decode and prefill graphs are on."""
    if hasattr(state, "cuda_graph_config"):
        config = state.cuda_graph_config
        return config.decode.backend != "disabled", config.prefill.backend != "disabled"
    if hasattr(state, "disable_piecewise_cuda_graph"):
        return not state.disable_cuda_graph, not state.disable_piecewise_cuda_graph
    return not state.disable_cuda_graph, getattr(state, "enable_piecewise_cuda_graph", False)


def needs(version):
    if not RELEASE.since(version):
        pytest.skip(f"this starts in {version}")


def test_the_probes_give_a_gpu_with_the_releases_own_defaults():
    _, state = resolve()
    assert state.device == "cuda"
    assert graphs(state) == (True, RELEASE.since("0.5.10"))


@pytest.mark.parametrize("on", [False, True])
def test_specforge_options(on):
    needs("0.5.3.post2" if on else "0.5.1")
    args, state = resolve(written_for="0.5.9", **{**SPECFORGE, "enable_piecewise_cuda_graph": on})
    assert graphs(state) == (False, on)
    assert sc.resolved(args, "enable_piecewise_cuda_graph") is on
    assert sc.resolved(args, "disable_prefill_cuda_graph") is not on


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"enable_piecewise_cuda_graph": False}, (True, False)),
        ({"disable_piecewise_cuda_graph": True}, (True, False)),
        ({"disable_prefill_cuda_graph": True}, (True, False)),
        ({"cuda_graph_config": {"prefill": {"backend": "disabled"}}}, (True, False)),
        ({"written_for": "0.5.9"}, (True, False)),
        ({"disable_cuda_graph": True, "written_for": "0.5.14"}, (False, False)),
        ({"disable_cuda_graph": True, "written_for": "0.5.12"}, (False, None)),
        ({"disable_decode_cuda_graph": True}, (False, None)),
        ({"enforce_piecewise_cuda_graph": False}, (True, None)),
        ({"enforce_piecewise_cuda_graph": True}, (True, True)),
        ({"cuda_graph_backend_prefill": "tc_piecewise"}, (True, True)),
        # Left to its default, the release would turn them off for DP attention.
        ({"enable_piecewise_cuda_graph": True, "tp_size": 2, "attn_dp_size": 2}, (True, True)),
    ],
)
def test_graphs(options, expected):
    decode, prefill = expected
    needs("0.5.3.post2" if prefill else "0.5.1")
    assert graphs(resolve(**options)[1]) == (
        decode,
        RELEASE.since("0.5.10") if prefill is None else prefill,
    )


@pytest.mark.parametrize(
    "options",
    [
        {"cuda_graph_max_bs": 24, "piecewise_cuda_graph_max_tokens": 512},
        {"cuda_graph_config": {"decode": {"max_bs": 24}}, "cuda_graph_max_bs_prefill": 512},
    ],
)
def test_graph_sizes(options):
    needs("0.5.3.post2")
    args, state = resolve(enforce_piecewise_cuda_graph=True, **options)
    if hasattr(state, "cuda_graph_config"):
        sizes = state.cuda_graph_config.decode.max_bs, state.cuda_graph_config.prefill.max_bs
    else:
        sizes = state.cuda_graph_max_bs, state.piecewise_cuda_graph_max_tokens
    assert sizes == (24, 512)
    assert [
        sc.resolved(args, name) for name in ("cuda_graph_max_bs", "cuda_graph_max_bs_prefill")
    ] == [24, 512]


@pytest.mark.parametrize(
    ("options", "replicas", "width"),
    [
        ({"enable_dp_attention": True, "dp_size": 2}, 1, 2),
        ({"attn_dp_size": 2, "dp_size": 1}, 1, 2),
        ({"attn_dp_size": 2, "dp_size": 2, "enable_dp_attention": True}, 1, 2),
        ({"enable_dp_attention": False, "dp_size": 2}, 2, 1),
        ({"enable_dp_attention": True}, 1, 1),
        ({"attn_dp_size": 1}, 1, 1),
    ],
)
def test_data_parallelism(options, replicas, width):
    args, state = resolve(tp_size=4, chunked_prefill_size=4096, **options)
    if hasattr(state, "attn_dp_size"):
        layout = state.dp_size, state.attn_dp_size
    else:
        layout = (1, state.dp_size) if state.enable_dp_attention else (state.dp_size, 1)
    assert layout == (replicas, width)
    assert state.chunked_prefill_size == 4096 // width
    assert (sc.resolved(args, "attn_dp_size"), sc.resolved(args, "enable_dp_attention")) == (
        width,
        width > 1,
    )


def test_expert_parallelism_and_lora():
    args, state = resolve(tp_size=4, enable_ep_moe=True, max_device_loras=3)
    assert state.ep_size == 4
    assert sc.resolved(args, "enable_ep_moe") is True
    assert sc.resolved(args, "max_loras_per_batch") == sc.resolved(args, "max_device_loras") == 3


def test_mamba_without_a_buffer_still_turns_overlap_off():
    needs("0.5.9")  # the first release that does so for this model
    model = models.saved("Qwen3Next", weights=False)
    _, state = resolve(model, mamba_scheduler_strategy="no_buffer", attention_backend="triton")
    assert state.disable_overlap_schedule


def test_resolved_leaves_the_arguments_and_the_environment_alone():
    args = sc.server_args(model_path=models.saved(weights=False), dtype=None)
    before = repr(args), dict(os.environ), getattr(args, "_resolution_finished", None)
    assert sc.resolved(args, "mem_fraction_static") > 0
    assert (repr(args), dict(os.environ), getattr(args, "_resolution_finished", None)) == before
    assert type(args).__name__ == "ServerArgs"
    with pytest.raises(sc.UnknownOptionError, match="tp_size"):
        sc.resolved(args, "tp_sise")


def test_a_variable_that_became_an_option_reaches_later_builders_too():
    needs("0.5.8")
    os.environ["SGLANG_SCHEDULER_DECREASE_PREFILL_IDLE"] = "1"
    assert [resolve()[1].enable_prefill_delayer for _ in range(2)] == [True, True]


def test_what_sglang_writes_while_resolving_is_not_taken_for_input():
    needs("0.5.16")
    for transport in ("cuda_ipc", "cpu", "cuda_ipc"):
        args = sc.server_args(
            model_path=models.saved(weights=False), mm_feature_transport=transport
        )
        getattr(args, "resolve_once", bool)()
        assert args.mm_feature_transport == transport


def test_the_mamba_path_cap_is_the_one_that_the_cache_enforces():
    needs("1.0.1")
    from sglang.srt.arg_groups.overrides import mamba_path_state_cap_of

    for options in ({}, {"hybrid_cache_checkpoints_level": 3}, {"mamba_max_states_per_path": 4}):
        args, state = resolve(**options)
        assert sc.resolved(args, "mamba_max_states_per_path") == mamba_path_state_cap_of(state)
