"""What `written_for` keeps although the input leaves it out. tests/probed has the real releases."""

import itertools

import pytest

import sglang_compat as sc
from sglang_compat._options import default_changes
from sglang_compat._options.rules.kept import KEPT_OPTIONS, KEPT_VARIABLES
from sglang_compat._releases import every_release

OFF, DECODE_OFF = "disable_prefill_cuda_graph", "disable_decode_cuda_graph"
NO_OVERLAP = {"disable_overlap_schedule": True}
EAGLE = {"speculative_algorithm": "EAGLE3"}
SAVER, SAVES_GRAPHS = {"enable_memory_saver": True}, {"SGLANG_MEMORY_SAVER_CUDA_GRAPH": "true"}
# Every other default that has changed, by the reason for which it is only listed.
NOT_KEPT = {
    "it chooses a kernel, or how ranks talk": """
        lora_backend fp4_gemm_runner_backend nsa_decode_backend nsa_prefill_backend
        disable_flashinfer_autotune cuda_graph_tc_compiler dcp_comm_backend moe_a2a_backend
        enable_fused_qk_norm_rope mm_enable_dp_encoder enable_megamoe_for_layernorm_sp
        encoder_transfer_backend SGLANG_OPT_FLASHMLA_SPARSE_PREFILL SGLANG_OPT_FUSE_MHC_POST_PRE
        SGLANG_ENABLE_MOE_DEFERRED_FINALIZE SGLANG_FLASHINFER_MOE_FUSED_FINALIZE
        SGLANG_HACK_FLASHMLA_BACKEND SGLANG_AITER_GFX942_BLOCKSCALE_USE_CK
        SGLANG_AITER_MLA_DECODE_BACKEND SGLANG_PATCH_TOKENIZER SGLANG_AUTO_NUMA_BIND
        SGLANG_USE_IPC_POOL_HANDLE_CACHE SGLANG_ENABLE_FAILED_SESSION_PROBE""",
    "it sizes or arranges a cache or a buffer": """
        hicache_write_policy hicache_storage_prefetch_policy hicache_mem_layout hicache_ratio
        hicache_storage_prefetch_retry_max_attempts hicache_storage_prefetch_retry_poll_interval
        hicache_host_memory_mode mamba_full_memory_ratio mamba_max_states_per_path
        swa_full_tokens_ratio piecewise_cuda_graph_max_tokens SGLANG_MM_FEATURE_CACHE_MB
        SGLANG_OPT_DEEPGEMM_MEGA_MOE_NUM_MAX_TOKENS_PER_RANK SGLANG_UNIFIED_RADIX_TREE_CORE_BACKEND
        SGLANG_OPT_UNIFIED_CACHE_FREE_OUT_OF_WINDOW_SLOTS
        SGLANG_DISAGGREGATION_DEFERRED_DECODE_KV_RELEASE""",
    "it schedules": """
        sm_group_num load_balance_method prefill_decode_interval max_prefill_tokens
        SGLANG_ENABLE_PREFILL_WAR_READ_DONE""",
    "both defaults do the same": """
        max_queued_requests debug_tensor_dump_layers kt_method kt_threadpool_count
        file_storage_path num_continuous_decode_steps""",
    "it differs only for a model that came with it": "enable_tf32_matmul enable_strict_thinking",
    "the new one refuses unsafe requests, with an error": "trust_request_chat_template",
    "a rule of its own keeps it": f"{OFF} SGLANG_ENABLE_SPEC_V2",
}


def added(options, written_for, release, env=None):
    result = sc.translate(options, env=env, release=release, written_for=written_for)
    given = {**options, **(env or {})}
    return {n: v for n, v in {**result.kwargs, **result.env}.items() if given.get(n) != v}


def test_every_changed_default_has_a_verdict():
    changed = set()
    for old, new in itertools.pairwise(every_release()):
        changed.update(name for _, change in default_changes(old, new) for name in change.new)
        for name, record in new.table("variables").items():
            defaults = old.variable(name).get("default"), record.get("default")
            if None not in defaults and defaults[0] != defaults[1]:
                changed.add(name)
    assert changed == {*KEPT_OPTIONS, *KEPT_VARIABLES, *" ".join(NOT_KEPT.values()).split()}


@pytest.mark.parametrize(
    ("options", "written_for", "release", "expected"),
    [
        ({}, "0.5.1", "0.5.9", {"sampling_defaults": "openai"}),
        ({"sampling_defaults": "model"}, "0.5.1", "0.5.9", {}),
        ({}, "0.5.3", "0.5.4", {"sampling_defaults": "openai"}),
        ({}, "0.5.3.post1", "0.5.4", {}),
        ({}, "0.5.8", "0.5.9", {"mamba_ssm_dtype": "float32"}),
        ({"mamba_ssm_dtype": "bfloat16"}, "0.5.8", "0.5.9", {}),
        ({}, "0.5.9", "0.5.8", {}),
        ({}, "0.5.22", "1.0.1", {"enable_decoder_swa_bounded_replay": False}),
        (EAGLE, "0.5.10.post1", "1.0.1", {OFF: True, **NO_OVERLAP}),
        ({"speculative_algorithm": "NGRAM"}, "0.5.13", "0.5.14", NO_OVERLAP),
        (EAGLE, "0.5.11", "1.0.1", {}),
        ({"enable_lora": True}, "0.5.12", "0.5.16", {}),
        ({"enable_lora": True}, "0.5.12", "0.5.17", {OFF: True}),
        ({"enable_lora": False, "pp_size": 1}, "0.5.12", "0.5.17", {}),
        ({"enable_lora": True, "cuda_graph_backend_prefill": "full"}, "0.5.16", "1.0.1", {}),
        ({"enable_torch_compile": True, "disable_cuda_graph": True}, "0.5.12", "1.0.1", {OFF: True}),
        ({"pp_size": 2}, "1.0.1", "0.5.16", {OFF: True}),
        ({**EAGLE, "enable_mixed_chunk": True}, "0.5.18", "0.5.19", {"enable_mixed_chunk": False}),
        ({"enable_mixed_chunk": True}, "0.5.18", "0.5.19", {}),
        ({"enable_mixed_chunk": True, "enable_deterministic_inference": True}, "1.0.1", "0.5.19", {"enable_mixed_chunk": False}),
    ],
)  # fmt: skip
def test_options(options, written_for, release, expected):
    assert added(options, written_for, release) == expected


@pytest.mark.parametrize(
    ("options", "env", "written_for", "release", "expected"),
    [
        ({}, {}, "0.5.23", "0.5.22", {"SGLANG_MINIMAX_M3_INDEX_TOPK_FREQ": "1"}),
        ({}, {"SGLANG_MINIMAX_M3_INDEX_TOPK_FREQ": "4"}, "0.5.23", "0.5.22", {}),
        ({}, {"SGLANG_SIMULATE_ACC_LEN": "3"}, "0.5.10", "0.5.11", {"SGLANG_SIMULATE_ACC_METHOD": "multinomial"}),
        ({}, {}, "0.5.10", "0.5.11", {}),
        (EAGLE, {}, "0.5.10", "0.5.14", {OFF: True, **NO_OVERLAP}),
        (EAGLE, {"SGLANG_ENABLE_SPEC_V2": "1"}, "0.5.10", "0.5.14", {OFF: True}),
        ({**EAGLE, "speculative_eagle_topk": 4}, {}, "0.5.12", "0.5.14", NO_OVERLAP),
        ({"speculative_algorithm": "DFLASH"}, {}, "0.5.13", "0.5.14", NO_OVERLAP),
        (SAVER, SAVES_GRAPHS, None, "0.5.15", {OFF: True}),
        (SAVER, SAVES_GRAPHS, "1.0.1", "0.5.23", {OFF: True}),
        (SAVER, SAVES_GRAPHS, "0.5.12", "0.5.14", {}),
        (SAVER, SAVES_GRAPHS, "0.5.12", "1.0.1", {}),
        (SAVER, {}, "0.5.12", "0.5.16", {}),
        (SAVER, None, "0.5.12", "0.5.16", {OFF: True}),
        (SAVER, None, None, "0.5.16", {}),
        ({**SAVER, "enforce_piecewise_cuda_graph": True}, SAVES_GRAPHS, "0.5.12", "0.5.22", {OFF: True}),
    ],
)  # fmt: skip
def test_options_that_depend_on_variables(options, env, written_for, release, expected):
    assert added(options, written_for, release, env) == expected


def test_a_kept_default_is_recorded_as_pinned_and_not_as_changed():
    changes = sc.translate({}, release="1.0.1", written_for="0.5.2").changes
    assert [change.kind for change in changes if "sampling_defaults" in change.new] == ["pinned"]


def test_a_behaviour_that_an_older_release_cannot_have_is_reported():
    changes = sc.translate({}, release="0.5.2", written_for="0.5.9").changes
    assert "the default sampling_defaults='model' is now" in " ".join(map(str, changes))
    with pytest.warns(sc.CompatWarning, match="always behaves as with 'openai'"):
        sc.translate({"sampling_defaults": "model"}, release="0.5.2")


@pytest.mark.parametrize(
    ("budget", "others", "is_exact"),
    [
        (32768, {}, True),
        (4096, {}, False),
        (4096, {"chunked_prefill_size": 4096}, True),
        (4096, {"chunked_prefill_size": -1}, True),
        (16384, {"chunked_prefill_size": 32768}, False),
        (16384, {"chunked_prefill_size": 32768, "attn_dp_size": 2}, True),
    ],
)
def test_the_prefill_budget_is_inexact_only_where_sglang_raises_it(budget, others, is_exact):
    options = {"max_prefill_tokens": budget, **others}
    changes = sc.translate(options, release="1.0.1", written_for="0.5.23").changes
    assert all(change.exact for change in changes) is is_exact
