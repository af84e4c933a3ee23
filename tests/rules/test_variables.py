import pytest

import sglang_compat as sc
from tests.rules.test_options import SAME, between

OLD_CHECK, CHECK = (
    "SGL_DISABLE_TP_MEMORY_INBALANCE_CHECK",
    "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK",
)
CACHE_IS = {"..0.5.4": {"SGL_DG_CACHE_DIR": "a b"}, "0.5.4.post1..": {"SGLANG_DG_CACHE_DIR": "a b"}}
NO_CHECK_IS = {"..0.5.6.post2": {OLD_CHECK: "1"}, "0.5.7..": {CHECK: "0"}}
FP4_ACTS, MXF4 = (f"SGLANG_OPT_DEEPGEMM_MEGA_MOE_USE_{name}" for name in ("FP4_ACTS", "MXF4_KIND"))
HOST_TABLE = "SGLANG_ENABLE_DSV41_ENGRAM_HOST_TABLE"

CASES = [
    ({"SGL_DG_CACHE_DIR": "a b"}, CACHE_IS),
    ({"SGLANG_DG_CACHE_DIR": "a b"}, CACHE_IS),
    ({"SGL_DG_CACHE_DIR": "a b", "SGLANG_DG_CACHE_DIR": "a b"}, CACHE_IS),
    ({"SGL_DG_CACHE_DIR": "a", "SGLANG_DG_CACHE_DIR": "b"}, {"..": "conflict"}),
    ({"SGL_NEVER_HEARD_OF": "a", "SGLANG_NEVER_HEARD_OF": "b"}, {"..": "conflict"}),
    ({"SGL_NEVER_HEARD_OF": "a", "PATH": "b"}, {"..": SAME}),
    ({"SGL_DSA_TOPK_ROW_SPLIT": "1"}, {"..0.5.23": SAME, "1.0.1": {"SGLANG_DSA_TOPK_ROW_SPLIT": "1"}}),
    ({"SGL_TIMEOUT_KEEP_ALIVE": "9"}, {"1.0.1": {"SGLANG_TIMEOUT_KEEP_ALIVE": "9"}}),
    ({"SGLANG_TIMEOUT_KEEP_ALIVE": "soon"}, {"..0.5.23": SAME, "1.0.1": "invalid"}),
    ({OLD_CHECK: "1"}, NO_CHECK_IS),
    ({CHECK: "0"}, NO_CHECK_IS),
    ({"SGLANG_DISABLE_TP_MEMORY_INBALANCE_CHECK": "1"}, NO_CHECK_IS),
    ({OLD_CHECK: "True", CHECK: "false"}, {"0.5.7..": {CHECK: "false"}}),
    ({OLD_CHECK: "0"}, {"0.5.7..": {CHECK: "1"}}),
    ({OLD_CHECK: "1", CHECK: "1"}, {"..": "conflict"}),
    ({OLD_CHECK: "maybe"}, {"..": "invalid"}),
    ({"SGLANG_ENABLE_JIT_DEEPGEMM": "false"}, {"..0.5.3.post1": {"SGL_ENABLE_JIT_DEEPGEMM": "false"}, "0.5.3.post2..": SAME}),
    ({"SGLANG_ENABLE_JIT_DEEPGEMM": "on"}, {"0.5.9": {"SGLANG_ENABLE_JIT_DEEPGEMM": "1"}, "1.0.1": SAME}),
    ({"SGLANG_DG_USE_NVRTC": "true"}, {"..0.5.22": {"SGL_DG_USE_NVRTC": "1"}, "0.5.23..": SAME}),
    ({"SGLANG_USE_DEEPGEMM_BMM": "1"}, {"..0.5.22": {"SGL_USE_DEEPGEMM_BMM": "1"}}),
    ({"SGL_FORCE_SHUTDOWN": "1"}, {"..0.5.23": SAME, "1.0.1": {"SGLANG_FORCE_SHUTDOWN": "1"}}),
    ({"SYNC_TOKEN_IDS_ACROSS_TP": "1"}, {"1.0.1": {"SGLANG_SYNC_TOKEN_IDS_ACROSS_TP": "1"}}),
    ({"RETURN_ORIGINAL_LOGPROB": "1"}, {"0.5.3.post3..": {"SGLANG_RETURN_ORIGINAL_LOGPROB": "1"}}),
    ({"SGL_GC_LOG": "1"}, {"..0.5.4": {"SGLANG_GC_LOG": "1"}, "0.5.4.post1..": {"SGLANG_LOG_GC": "1"}}),
    ({"SGLANG_QUEUED_TIMEOUT_MS": "1500"}, {"0.5.7": "unsupported", "0.5.8": SAME, "0.5.9..": {"SGLANG_REQ_WAITING_TIMEOUT": "1.5"}}),
    ({"SGLANG_REQ_WAITING_TIMEOUT": "1.5"}, {"0.5.8": {"SGLANG_QUEUED_TIMEOUT_MS": "1500"}}),
    ({"SGLANG_REQ_WAITING_TIMEOUT": "-1"}, {"0.5.7": {}, "0.5.8": {"SGLANG_QUEUED_TIMEOUT_MS": "-1"}}),
    ({"SGLANG_DEFAULT_THINKING": "0"}, {"..0.5.11": {}}),
    ({"SGL_JIT_DEEPGEMM_COMPILE_WORKERS": "4"}, {"0.5.3": SAME, "0.5.4..": {}}),
    ({"SGLANG_ENABLE_CP_V2": "1"}, {"..0.5.19": SAME, "0.5.20..": {}}),
    ({"SGLANG_DSPARK_FAST_SAMPLING": "0"}, {"0.5.21": SAME, "0.5.22..": "unsupported"}),
    ({"SGLANG_ENABLE_TORCH_COMPILE": "1"}, {"..": SAME}),
    ({"SGLANG_CUTLASS_MOE": "1"}, {"..0.5.17": SAME, "0.5.18..": {"moe_runner_backend": "cutlass"}}),
    ({"SGLANG_CUTLASS_MOE": "0"}, {"0.5.18..": {}}),
    ({"SGLANG_CUTLASS_MOE": "1", "moe_runner_backend": "triton"}, {"..": "conflict"}),
    ({"SGLANG_ENABLE_FLASHINFER_GEMM": "1"}, {"0.5.9": {"SGLANG_ENABLE_FLASHINFER_FP8_GEMM": "1"}, "0.5.10..": {"fp8_gemm_runner_backend": "flashinfer_trtllm"}}),
    ({"fp8_gemm_runner_backend": "cutlass"}, {"0.5.4": {"SGLANG_SUPPORT_CUTLASS_BLOCK_FP8": "1"}}),
    ({"SGLANG_FLASHINFER_FP4_GEMM_BACKEND": "trtllm"}, {"0.5.8": SAME, "0.5.9..": {"fp4_gemm_runner_backend": "flashinfer_trtllm"}}),
    ({"SGLANG_USE_CUDA_IPC_TRANSPORT": "0"}, {"1.0.1": {"mm_feature_transport": "cpu"}}),
    ({"SGLANG_PREFILL_DELAYER_MAX_DELAY_PASSES": "5"}, {"1.0.1": {"prefill_delayer_max_delay_passes": 5}}),
    ({"enable_beta_spec": True}, {"0.5.4": SAME, "0.5.4.post1..0.5.13.post1": {"SGLANG_ENABLE_SPEC_V2": "1"}, "0.5.14..": {}}),
    ({"SGLANG_ENABLE_SPEC_V2": "1"}, {"0.5.3": "unsupported", "0.5.4": {"enable_beta_spec": True}, "0.5.14..": {}}),
    ({"SGLANG_ENABLE_SPEC_V2": "0"}, {"0.5.14..": {}}),
    ({"SGLANG_ENABLE_SPEC_V2": "0", "speculative_algorithm": "EAGLE"}, {"0.5.14..": {"speculative_algorithm": "EAGLE", "disable_overlap_schedule": True}}),
    ({"enable_nan_detection": True}, {"0.5.13": "unsupported", "0.5.14..": {"SGLANG_SANITIZE_NAN_LOGITS": "1"}}),
    ({FP4_ACTS: "1", MXF4: "1"}, {"0.5.19..": {"enable_w4a4_mxfp4_megamoe": True}}),
    ({"enable_w4a4_mxfp4_megamoe": True}, {"0.5.11": "unsupported", "0.5.18": {FP4_ACTS: "1", MXF4: "1"}}),
    ({"SGLANG_SPEC_NAN_DETECTION": "1"}, {"0.5.13..": {"SGLANG_ENABLE_ASYNC_ASSERT": "1"}}),
    ({HOST_TABLE: "1"}, {"1.0.1": {"engram_config": {"placement": "cpu", "replication": "per_node"}}}),
    ({"engram_config": {"placement": "cpu"}}, {"0.5.23": {HOST_TABLE: "1", "SGLANG_DSV41_ENGRAM_HOST_TABLE_LAYOUT": "per_rank"}}),
    ({"enable_expert_distribution_metrics": True, "SGLANG_ENABLE_EPLB_BALANCEDNESS_METRIC": "1"}, {"0.5.18..": {"expert_balancedness_report_mode": "prometheus"}}),
    ({"SGLANG_PREFILL_DELAYER_MAX_DELAY_PASSES": "many"}, {"1.0.1": "invalid"}),
    ({"SGLANG_REQ_WAITING_TIMEOUT": "0"}, {"0.5.7": {}, "0.5.8": {"SGLANG_QUEUED_TIMEOUT_MS": "0"}}),
    ({"SGLANG_REQ_WAITING_TIMEOUT": "0.0001"}, {"0.5.8": "unsupported"}),
    *(({"SGLANG_REQ_RUNNING_TIMEOUT": off}, {"0.5.7": {}}) for off in ("0", "-1")),
    ({"SGLANG_FORWARD_TIMEOUT_MS": "500"}, {"0.5.9": {"SGLANG_REQ_RUNNING_TIMEOUT": "0.5"}}),
    ({"SGLANG_ENABLE_CP_V2": "0"}, {"..0.5.19": SAME, "0.5.20..": "unsupported"}),
    ({"SGLANG_TRACE_QWEN35_FINAL_NORM": "1"}, {"0.5.21": {}}),
    ({"SGLANG_SCHEDULER_DECREASE_PREFILL_IDLE": "1"}, {"1.0.1": {"enable_prefill_delayer": True}}),
    ({"SGLANG_ROCM_OPT_DSPARK_FP8_LM_HEAD": "1"}, {"1.0.1": {"speculative_dspark_lm_head_dtype": "fp8"}}),
    ({"fp4_gemm_runner_backend": "flashinfer_trtllm"}, {"0.5.7": {"SGLANG_FLASHINFER_FP4_GEMM_BACKEND": "trtllm"}}),
    *(({"fp4_gemm_runner_backend": name}, {"0.5.7": "unsupported"}) for name in ("cutlass", "flashinfer_cutedsl")),
    ({"engram_config": {"placement": "gpu", "replication": "none", "lookup": "auto"}}, {"0.5.23": {}}),
]  # fmt: skip


def outcome(given, release):
    env = {name: value for name, value in given.items() if name.isupper()}
    kwargs = {name: value for name, value in given.items() if name not in env}
    try:
        result = sc.translate(kwargs, env=env, release=release)
    except sc.CompatError as error:
        return error.problems[0].kind
    assert set(result.unset) == env.keys() - result.env.keys()
    return {**result.kwargs, **result.env}


@pytest.mark.parametrize(("given", "expected"), CASES, ids=lambda case: str(case)[:60])
def test_case(given, expected):
    for span, wanted in expected.items():
        for release in between(span):
            assert outcome(given, release) == (given if wanted is SAME else wanted), release


def test_without_env_an_option_that_became_a_variable_names_it():
    with pytest.raises(sc.UnsupportedError, match="SGLANG_ENABLE_SPEC_V2"):
        sc.translate({"enable_beta_spec": True}, release="0.5.9")
    assert sc.translate({"enable_beta_spec": False}, release="0.5.9").kwargs == {}


def test_turning_overlapped_speculation_off_is_dropped_only_without_speculation():
    # 0.5.12 has it on by default, and only a variable turns it off.
    assert sc.translate({"enable_beta_spec": False}, release="0.5.12").kwargs == {}
    with pytest.raises(sc.UnsupportedError, match="SGLANG_ENABLE_SPEC_V2"):
        sc.translate(
            {"enable_beta_spec": False, "speculative_algorithm": "EAGLE"}, release="0.5.12"
        )
    # With variables alone, it is not known whether there will be speculation.
    result = sc.translate(env={"SGLANG_ENABLE_SPEC_V2": "0"}, release="0.5.14")
    assert result.kwargs == {"disable_overlap_schedule": True}


@pytest.mark.parametrize("prefix", ["SGL", "SGLANG"])
def test_a_variable_that_only_a_validation_rejects_is_refused(prefix):
    env = {f"{prefix}_DISAGGREGATION_SAMPLING_MASK_MAX_TOKENS": "3"}
    assert list(sc.translate(env=env, release="0.5.19").env.values()) == ["3"]
    with pytest.raises(sc.UnsupportedError, match="sampling_mask_max_tokens"):
        sc.translate(env=env, release="0.5.20")


def test_an_empty_switch_that_is_on_by_default_is_dropped_with_a_warning():
    # 0.5.2 reads it as off, and 1.0.1 as unset, which is on.
    with pytest.warns(sc.CompatWarning, match="set it to 1 or 0"):
        result = sc.translate(env={"SGL_ENABLE_JIT_DEEPGEMM": ""}, release="1.0.1")
    assert result.env == {}
    assert [change.exact for change in result.changes] == [False]


def test_an_empty_switch_that_is_off_by_default_is_dropped_exactly():
    result = sc.translate(env={"SGLANG_GC_LOG": ""}, release="1.0.1")
    assert [(change.kind, change.exact) for change in result.changes] == [("dropped", True)]
