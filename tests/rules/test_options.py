"""Each rule, on both sides of its boundaries and in both directions. Outputs are given whole."""

import itertools

import pytest

import sglang_compat as sc
from sglang_compat._options.rules.kept import KEPT_OPTIONS
from sglang_compat._releases import catalogue
from tests.samples import RELEASES

ENABLE, ENFORCE, DISABLE = (
    f"{verb}_piecewise_cuda_graph" for verb in ("enable", "enforce", "disable")
)
OFF, BACKEND, BREAKABLE = (
    "disable_prefill_cuda_graph",
    "cuda_graph_backend_prefill",
    "enable_breakable_cuda_graph",
)
ALL_OFF, DECODE_OFF = "disable_cuda_graph", "disable_decode_cuda_graph"
THRESHOLD = "disaggregation_decode_host_receive_threshold"
SAME = "same"


def between(span):
    first, _, last = span.partition("..")
    start = RELEASES.index(first or RELEASES[0])
    return RELEASES[start : RELEASES.index(last or RELEASES[-1]) + 1] if ".." in span else [first]


def outcome(kwargs, release, **how):
    try:
        return sc.translate(kwargs, release=release, **how).kwargs
    except sc.CompatError as error:
        (kind,) = {problem.kind for problem in error.problems}
        return kind


OFF_IS = {
    "..0.5.3.post1": {},
    "0.5.3.post2..0.5.9": {ENABLE: False},
    "0.5.10..0.5.13.post1": {DISABLE: True},
    "0.5.14..": {OFF: True},
}
ON_IS = {
    "..0.5.3.post1": "unsupported",
    "0.5.3.post2..0.5.9": {ENABLE: True},
    "0.5.10..0.5.13.post1": {ENFORCE: True},
    "0.5.14..0.5.21": {BACKEND: "tc_piecewise"},
    "0.5.22..": {BACKEND: "breakable"},
}
SIZES = {
    "cuda_graph_max_bs": 32,
    "cuda_graph_bs": [1, 32],
    "piecewise_cuda_graph_max_tokens": 64,
    "piecewise_cuda_graph_tokens": [64],
}
NEW_SIZES = {
    "cuda_graph_max_bs_decode": 32,
    "cuda_graph_bs_decode": [1, 32],
    "cuda_graph_max_bs_prefill": 64,
    "cuda_graph_bs_prefill": [64],
}
PAIR = {"enable_dp_attention": True, "dp_size": 4}
LORA = {"max_loras_per_batch": 4, "max_loaded_loras": 16, "lora_eviction_policy": "fifo"}
NEW_LORA = {"max_device_loras": 4, "max_host_loras": 16, "device_lora_eviction_policy": "fifo"}
ZIGZAG = {"enable_prefill_cp": True, "cp_strategy": "zigzag"}
INTERLEAVE = {"enable_prefill_cp": True, "cp_strategy": "interleave"}
NSA_CP = "enable_nsa_prefill_context_parallel"

CASES = [
    ({ENABLE: False}, OFF_IS),
    ({DISABLE: True}, OFF_IS),
    ({OFF: True}, OFF_IS),
    ({BACKEND: "disabled"}, {**OFF_IS, "0.5.14..": SAME}),
    ({ENABLE: True}, ON_IS),
    ({ENFORCE: True}, ON_IS),
    ({ENABLE: True, ENFORCE: True}, ON_IS),
    ({BACKEND: "tc_piecewise"}, ON_IS),
    ({ENFORCE: False}, {"..0.5.9": {}, "0.5.10..0.5.13.post1": SAME, "0.5.14..": {}}),
    ({DISABLE: False}, {"..0.5.9": {}, "0.5.14..": {}}),
    ({ENABLE: True, ENFORCE: False}, {"..": "conflict"}),
    ({ENABLE: False, ENFORCE: True}, {"..": "conflict"}),
    ({DISABLE: True, ENFORCE: True}, {"..": "conflict"}),
    ({ENABLE: False, BACKEND: "breakable"}, {"..": "conflict"}),
    ({OFF: True, BACKEND: "breakable"}, {"0.5.12": {BREAKABLE: True, ENFORCE: True}, "0.5.14..": SAME}),
    ({DISABLE: True, BREAKABLE: True}, {"0.5.9": {ENABLE: False}, "0.5.12": SAME, "0.5.14..": {OFF: True}}),
    ({BACKEND: "breakable"}, {"..0.5.10.post1": "unsupported", "0.5.11": {BREAKABLE: True, ENFORCE: True}}),
    ({BACKEND: "full"}, {"..0.5.14": "unsupported", "0.5.15..": SAME}),
    ({"cuda_graph_backend_decode": "tc_piecewise"}, {"0.5.13": "unsupported", "0.5.21": SAME, "0.5.22": "unsupported"}),
    ({DECODE_OFF: True}, {"..0.5.13.post1": {ALL_OFF: True}, "0.5.14..": SAME}),
    ({ALL_OFF: True}, {"..": SAME}),
    ({ALL_OFF: True, ENABLE: False}, {"0.5.12": {ALL_OFF: True, DISABLE: True}, "1.0.1": {ALL_OFF: True, OFF: True}}),
    ({ALL_OFF: True, ENABLE: True}, {"0.5.4..0.5.9": SAME, "0.5.14": {ALL_OFF: True, BACKEND: "tc_piecewise"}}),
    *(
        ({ENABLE: True, **declined}, {"0.5.9": SAME, "0.5.10..": declined})
        for declined in ({"enable_torch_compile": True}, {"pp_size": 2}, {"moe_a2a_backend": "mooncake"})
    ),
    ({ENABLE: True, "enable_deepep_moe": True}, {"0.5.10..": {"moe_a2a_backend": "deepep"}}),
    (SIZES, {"0.5.3": "unsupported", "0.5.4..0.5.13.post1": SAME, "0.5.14..": NEW_SIZES}),
    (NEW_SIZES, {"0.5.4..0.5.13.post1": SIZES, "0.5.14..": SAME}),
    ({"piecewise_cuda_graph_max_tokens": 64, OFF: True}, {"0.5.2": {}}),
    ({"cuda_graph_max_bs": 8, "cuda_graph_max_bs_decode": 16}, {"..": "conflict"}),
    ({"cuda_graph_bs": (8,), "cuda_graph_bs_decode": [8]}, {"0.5.9": {"cuda_graph_bs": (8,)}}),
    ({"cuda_graph_max_bs": None, "cuda_graph_max_bs_decode": 8}, {"0.5.9": {"cuda_graph_max_bs": 8}}),
    ({"piecewise_cuda_graph_compiler": "inductor"}, {"0.5.14..0.5.21": {"cuda_graph_tc_compiler": "inductor"}, "0.5.22..": "unsupported"}),
    ({"cuda_graph_tc_compiler": "eager"}, {"0.5.9": {"piecewise_cuda_graph_compiler": "eager"}, "0.5.22..": {}}),
    (
        {"cuda_graph_config": {"decode": {"max_bs": 64}, "prefill": {"backend": "disabled"}}, "cuda_graph_max_bs_decode": 256},
        {"0.5.12": {"cuda_graph_max_bs": 64, DISABLE: True}, "0.5.14..": SAME},
    ),
    (
        {"cuda_graph_config": {"prefill": {"backend": "tc_piecewise", "max_seq_len": 9}}},
        {"0.5.20": "unsupported", "0.5.21": SAME, "0.5.22..": {BACKEND: "breakable", "cuda_graph_config": {"prefill": {"max_seq_len": 9}}}},
    ),
    ({"cuda_graph_config": {"prefill": {"backend": "full"}}, ENABLE: False}, {"..": "conflict"}),
    ({"cuda_graph_config": {"prefil": {"bs": [1]}}}, {"..": "invalid"}),
    (PAIR, {"..0.5.23": SAME, "1.0.1": {"attn_dp_size": 4}}),
    ({"attn_dp_size": 4, "dp_size": 1}, {"..0.5.21": PAIR, "0.5.22..": SAME}),
    ({**PAIR, "attn_dp_size": 4}, {"..0.5.21": PAIR, "0.5.22..": {"attn_dp_size": 4}}),
    ({"enable_dp_attention": True, "tp_size": 2}, {"0.5.1": {"tp_size": 2}, "0.5.2": SAME, "1.0.1": {"tp_size": 2}}),
    ({"enable_dp_attention": False, "dp_size": 4}, {"1.0.1": {"dp_size": 4}}),
    ({"attn_dp_size": 1}, {"..0.5.21": {}}),
    ({"attn_dp_size": 2, "dp_size": 2}, {"..": "conflict"}),
    ({**PAIR, "attn_dp_size": 2}, {"..": "conflict"}),
    ({"enable_ep_moe": True, "tp_size": 4, "ep_size": 1}, {"0.5.2": SAME, "0.5.3..": {"ep_size": 4, "tp_size": 4}}),
    ({"enable_ep_moe": True, "tp_size": 4, "ep_size": 2}, {"..": "conflict"}),
    ({"enable_triton_kernel_moe": True}, {"0.5.3..0.5.23": {"moe_runner_backend": "triton_kernel"}, "1.0.1": "unsupported"}),
    ({"enable_flashinfer_trtllm_moe": True, "moe_runner_backend": "auto"}, {"0.5.3..": {"moe_runner_backend": "flashinfer_trtllm"}}),
    ({"enable_flashinfer_trtllm_moe": True, "enable_flashinfer_cutlass_moe": True}, {"..": "conflict"}),
    ({"moe_a2a_backend": "flashinfer"}, {"0.5.8": "unsupported", "0.5.9": SAME, "1.0.1": {"moe_a2a_backend": "flashinfer_nvlink_one_sided"}}),
    ({"moe_a2a_backend": "flashinfer_nvlink_one_sided"}, {"0.5.9..0.5.23": {"moe_a2a_backend": "flashinfer"}}),
    ({"moe_a2a_backend": None, "max_prefill_tokens": None}, {"..0.5.23": {}, "1.0.1": SAME}),
    ({"kt_method": None}, {"0.5.13": SAME, "0.5.14..": {}}),
    ({"enable_flashinfer_autotune": False}, {"..0.5.5.post3": {}, "0.5.6": SAME, "0.5.7..": {"disable_flashinfer_autotune": True}}),
    ({"disable_flashinfer_autotune": True}, {"..0.5.5.post3": {}, "0.5.6": {"enable_flashinfer_autotune": False}}),
    ({"enable_flashinfer_autotune": True}, {"0.5.5": "unsupported"}),
    (LORA, {"0.5.4..0.5.23": SAME, "1.0.1": NEW_LORA}),
    (NEW_LORA, {"0.5.3": "unsupported", "0.5.4..0.5.23": LORA}),
    ({"nsa_prefill": "flashmla_prefill"}, {"0.5.4": {"nsa_prefill_backend": "flashmla_sparse"}, "0.5.13..": {"dsa_prefill_backend": "flashmla_sparse"}}),
    ({"dsa_decode_backend": "flashmla_kv"}, {"0.5.2": "unsupported", "0.5.3": {"nsa_decode": "flashmla_decode"}}),
    ({"dsa_decode_backend": "flashinfer_sparse_mla"}, {"0.5.3..0.5.12": "unsupported"}),
    ({"attention_backend": "nsa"}, {"0.5.2": "unsupported", "0.5.3..0.5.23": SAME, "1.0.1": {"attention_backend": "dsa"}}),
    ({"speculative_draft_attention_backend": "dsa"}, {"0.5.12": {"speculative_draft_attention_backend": "nsa"}}),
    ({"attention_backend": "a_plugin"}, {"..": SAME}),
    ({"attention_backend": "cutlass_mla"}, {"0.5.19": SAME, "0.5.20..": "unsupported"}),
    ({"attention_backend": "tokenspeed_mla"}, {"1.0.1": {"attention_backend": "cutedsl_mla", "kv_cache_dtype": "fp8_e4m3"}}),
    ({"attention_backend": "tokenspeed_mla", "kv_cache_dtype": "fp8_e5m2"}, {"1.0.1": "unsupported"}),
    ({"enable_prefill_context_parallel": True}, {"0.5.9": "unsupported", "0.5.10..0.5.19": SAME, "0.5.20..": ZIGZAG}),
    ({NSA_CP: True}, {"0.5.14..": INTERLEAVE}),
    ({NSA_CP: True, "nsa_prefill_cp_mode": "in-seq-split"}, {"0.5.7": {NSA_CP: True}, "1.0.1": ZIGZAG}),
    (INTERLEAVE, {"0.5.7": "unsupported", "0.5.9": {NSA_CP: True, "nsa_prefill_cp_mode": "round-robin-split"}}),
    (ZIGZAG, {"0.5.12": {"enable_prefill_context_parallel": True, "prefill_cp_mode": "in-seq-split"}}),
    ({"mamba_scheduler_strategy": "extra_buffer"}, {"0.5.14..": {"mamba_radix_cache_strategy": "extra_buffer"}}),
    ({"mamba_scheduler_strategy": "no_buffer"}, {"0.5.13": SAME, "0.5.14..": {"mamba_radix_cache_strategy": "no_buffer", "disable_overlap_schedule": True}}),
    ({"mamba_radix_cache_strategy": "no_buffer"}, {"0.5.13": {"mamba_scheduler_strategy": "no_buffer"}, "0.5.14..": SAME}),
    ({"enable_flashinfer_allreduce_fusion": True}, {"..0.5.23": SAME, "1.0.1": {"flashinfer_allreduce_fusion_backend": "auto"}}),
    ({"enable_flashinfer_allreduce_fusion": True, "flashinfer_allreduce_fusion_backend": "mnnvl"}, {"0.5.13": "unsupported", "1.0.1": {"flashinfer_allreduce_fusion_backend": "mnnvl"}}),
    ({"flashinfer_allreduce_fusion_backend": "auto"}, {"..0.5.13.post1": {"enable_flashinfer_allreduce_fusion": True}}),
    ({"return_hidden_states_mode": "full"}, {"..0.5.16": {"enable_return_hidden_states": True}}),
    ({"return_hidden_states_mode": "last", "enable_return_hidden_states": True}, {"..0.5.16": "unsupported", "0.5.17..": SAME}),
    ({"enable_return_aux_hidden_states": True}, {"..0.5.22": "unsupported", "0.5.23..": SAME}),
    ({"tool_call_parser": "qwen25"}, {"..0.5.23": SAME, "1.0.1": {"tool_call_parser": "qwen"}}),
    ({"tool_call_parser": "glm"}, {"..0.5.3": {"tool_call_parser": "glm45"}, "0.5.3.post1..": SAME}),
    ({"reasoning_parser": "nano_v3"}, {"0.5.10..": {"reasoning_parser": "nemotron_3"}}),
    ({"kv_cache_dtype": "fp4_e2m1"}, {"0.5.15": SAME, "0.5.16..": {"kv_cache_dtype": "fp4_mx_block16"}}),
    ({"kv_cache_dtype": "fp4_mx_block16"}, {"0.5.4": "unsupported", "0.5.15": {"kv_cache_dtype": "fp4_e2m1"}}),
    ({"reasoning_parser": "auto"}, {"..0.5.11": "unsupported", "0.5.12..": SAME}),
    ({"tool_call_parser": "auto"}, {"..0.5.11": "unsupported", "0.5.12..": SAME}),
    ({"encoder_transfer_backend": "auto"}, {"..0.5.16": {}, "0.5.17..": SAME}),
    ({"flashinfer_mxfp4_moe_precision": "default"}, {"..0.5.1.post3": {}, "0.5.2..": SAME}),
    (
        {"flashinfer_mxfp4_moe_precision": "mxfp4"},
        {"0.5.1": {}, "0.5.2": {"flashinfer_mxfp4_moe_precision": "default"}},
    ),
    ({"grpc_port": 9000}, {"0.5.16..0.5.23": SAME, "1.0.1": "unsupported"}),
    ({THRESHOLD: 0.5}, {"..0.5.20": "unsupported", "0.5.21..": SAME}),
    ({"load_balance_method": "auto"}, {"..0.5.7": {}, "0.5.8..": SAME}),
    ({"elastic_ep_backend": "none"}, {"1.0.1": {}}),
    ({"speculative_algorithm": "eagle3"}, {"..0.5.11": {"speculative_algorithm": "EAGLE3"}, "0.5.12..": SAME}),
    ({"debug_tensor_dump_layers": 2}, {"0.5.4.post3": SAME, "0.5.5..": {"debug_tensor_dump_layers": [0, 1]}}),
    ({"debug_tensor_dump_layers": [3]}, {"0.5.4.post3": "unsupported"}),
    ({"grpc_mode": True}, {"0.5.23": SAME, "1.0.1": "unsupported"}),
    ({"smg_grpc_mode": True}, {"0.5.15": {"grpc_mode": True}, "1.0.1": "unsupported"}),
    ({"enable_expert_distribution_metrics": True}, {"0.5.18..": {"expert_balancedness_report_mode": "server_log"}}),
    ({"disable_fast_image_processor": True, "image_processor_backend": "torchvision"}, {"..": "conflict"}),
    ({"json_model_override_args": {"a": 1}}, {"..": {"json_model_override_args": '{"a": 1}'}}),
    ({"torchao_config": "int8wo"}, {"..0.5.17": SAME, "0.5.18..": "unsupported"}),
    ({"show_time_cost": True, "triton_attention_reduce_in_fp32": True, "torchao_config": ""}, {"1.0.1": {}}),
    ({"sm_group_num": 3}, {"1.0.1": {}}),
    ({"sampling_defaults": "openai"}, {"..0.5.3": {}}),
    ({"allow_local_media_files": False}, {"..0.5.23": "unsupported"}),
    *(({"dtype": raw}, {"..": {"dtype": "bfloat16"}}) for raw in ("bf16", "BF16", "torch.bfloat16")),
    ({"dtype": None}, {"..": {"dtype": "auto"}}),
    *(({"dtype": raw}, {"..": "invalid"}) for raw in ("int8", "", 16)),
    ({"mem_fraction_statik": 0.5}, {"0.5.1": "unknown", "1.0.1": "unknown"}),
    ({BREAKABLE: True, DECODE_OFF: True}, {"0.5.12": {BREAKABLE: True, ALL_OFF: True}}),
    ({"cuda_graph_backend_decode": "disabled", OFF: True, ENABLE: False}, {"1.0.1": {"cuda_graph_backend_decode": "disabled", OFF: True, DECODE_OFF: True}}),
    ({"cuda_graph_config": {"decode": {"max_bs": None, "bs": [1]}}}, {"0.5.9": {"cuda_graph_bs": [1]}}),
    *(
        ({"cuda_graph_config": {"prefill": {key: 1.5}}}, {"1.0.1": "invalid"})
        for key in ("backend", "tc_compiler", "max_bs", "bs")
    ),
    *(
        ({"cuda_graph_config": {"prefill": {key: 2}}}, {before: "unsupported", first: SAME})
        for key, before, first in (
            ("full_prefill_max_req", "0.5.14", "0.5.15"),
            ("full_prefill_prefix_chunk_tokens", "0.5.16", "0.5.17"),
            ("max_context_size", "0.5.20", "0.5.21"),
        )
    ),
    ({"attn_dp_size": 2, "dp_size": 2, "enable_dp_attention": True}, {"0.5.22": {"attn_dp_size": 2}}),
    ({"enable_ep_moe": True}, {"0.5.3..": {"ep_size": 1}}),
    ({"enable_ep_moe": False, "ep_size": 2}, {"0.5.3": {"ep_size": 2}}),
    ({"attention_backend": "compressed"}, {"1.0.1": {"attention_backend": "dsv4"}}),
    ({"prefill_attention_backend": "tokenspeed_mla"}, {"1.0.1": {"prefill_attention_backend": "trtllm_mla"}}),
    (
        {"decode_attention_backend": "tokenspeed_mla", "speculative_algorithm": "EAGLE"},
        {"1.0.1": {"decode_attention_backend": "cutedsl_mla", "speculative_algorithm": "EAGLE", "kv_cache_dtype": "fp8_e4m3", "speculative_attention_mode": "decode"}},
    ),
    (
        {**ZIGZAG, "attention_backend": "nsa"},
        {"0.5.12": {NSA_CP: True, "nsa_prefill_cp_mode": "in-seq-split", "attention_backend": "nsa"}},
    ),
    ({"debug_tensor_dump_layers": [1, 0]}, {"0.5.4.post3": {"debug_tensor_dump_layers": 2}}),
    ({"debug_tensor_dump_layers": []}, {"0.5.4.post3": "unsupported"}),
    ({"debug_tensor_dump_layers": 0}, {"0.5.5": {}}),
    ({"debug_tensor_dump_layers": 10_001}, {"0.5.5": "invalid"}),
    ({"grpc_mode": False}, {"0.5.3": {}, "1.0.1": SAME}),
    ({"smg_grpc_mode": False}, {"1.0.1": {}}),
    ({"grpc_mode": True, "encoder_only": True}, {"1.0.1": SAME}),
    ({"grpc_port": None}, {"1.0.1": SAME}),
    ({THRESHOLD: None}, {"0.5.20": {}, "0.5.21": {THRESHOLD: 0.0}, "0.5.22": {THRESHOLD: 1.0}}),
    ({"json_model_override_args": '{"a": 1}'}, {"1.0.1": SAME}),
    ({"preferred_sampling_params": {"top_k": 1}}, {"0.5.6": {"preferred_sampling_params": '{"top_k": 1}'}, "0.5.7": SAME}),
    ({"elastic_ep_rejoin": True}, {"0.5.21": {"ep_join_mode": "recover"}}),
    ({"cuda_graph_backend_decode": "full"}, {"..0.5.13.post1": {}, "0.5.14..": SAME}),
    ({"elastic_ep_rejoin": None}, {"0.5.21": {}}),
    ({"keep_mm_feature_on_device": True}, {"0.5.21": {"mm_feature_transport": "cuda_ipc"}}),
    ({"load_balance_method": "decode_round_robin"}, {"1.0.1": {"load_balance_method": "auto"}}),
    ({"tool_call_parser": None, "tp_size": None}, {"1.0.1": {"tool_call_parser": None}}),
]  # fmt: skip


@pytest.mark.parametrize(("kwargs", "expected"), CASES, ids=lambda case: str(case)[:60])
def test_case(kwargs, expected):
    for span, wanted in expected.items():
        for release in between(span):
            assert outcome(kwargs, release) == (kwargs if wanted is SAME else wanted), release


@pytest.mark.parametrize(
    ("kwargs", "written_for", "release", "expected"),
    [
        ({}, "0.5.9", "0.5.10", {DISABLE: True}),
        ({}, "0.4.6.post5", "1.0.1", {OFF: True}),
        ({}, "0.5.10", "1.0.1", {}),
        ({}, "0.5.4", "0.5.9", {}),
        ({ALL_OFF: True}, "0.5.12", "0.5.14", {DECODE_OFF: True}),
        ({ALL_OFF: True}, "0.5.14", "0.5.12", {ALL_OFF: True, DISABLE: True}),
        ({ALL_OFF: True, ENABLE: True}, "0.5.4", "0.5.9", {ALL_OFF: True, ENABLE: False}),
        ({NSA_CP: True, OFF: True}, "0.5.8", "1.0.1", {**ZIGZAG, OFF: True}),
        ({NSA_CP: True}, "0.5.8", "0.5.9", {NSA_CP: True, "nsa_prefill_cp_mode": "in-seq-split"}),
        ({"attn_dp_size": 4}, "0.5.1", "0.5.9", PAIR),
        (PAIR, "0.5.21", "0.5.22", PAIR),
        ({THRESHOLD: 0}, "0.5.21", "0.5.23", {THRESHOLD: 1.0}),
        ({THRESHOLD: 1}, "0.5.23", "0.5.21", {THRESHOLD: 0.0}),
        ({THRESHOLD: 1}, "0.5.23", "0.5.20", {}),
        ({THRESHOLD: 0}, "0.5.22", "0.5.23", {THRESHOLD: 0}),
        ({THRESHOLD: 0}, "0.5.23", "0.5.21", "unsupported"),
        ({THRESHOLD: 0}, "0.5.23", "0.5.20", "unsupported"),
        ({THRESHOLD: 1}, "0.5.21", "0.5.23", "unsupported"),
    ],
)
def test_written_for(kwargs, written_for, release, expected):
    result = outcome(kwargs, release, written_for=written_for)
    if isinstance(result, dict):  # test_kept.py has those
        result = {name: value for name, value in result.items() if name not in KEPT_OPTIONS}
    assert result == expected


@pytest.mark.parametrize(
    ("kwargs", "release", "exact"),
    [
        ({ENABLE: False}, "0.5.10", True),
        ({ENABLE: True}, "0.5.10", False),
        ({ENFORCE: True}, "0.5.9", False),
        ({ENFORCE: True}, "0.5.21", True),
        ({ENFORCE: True}, "0.5.22", False),
        ({ENABLE: True, DECODE_OFF: True}, "0.5.4", False),
        ({ENABLE: True, DECODE_OFF: True}, "0.5.9", True),
        ({ENABLE: True, DISABLE: False}, "0.5.4", True),
        ({BREAKABLE: True, DECODE_OFF: True}, "0.5.12", True),
        (ZIGZAG, "0.5.12", False),
        (INTERLEAVE, "0.5.12", True),
        ({"mamba_scheduler_strategy": "auto"}, "0.5.14", False),
        ({"stream_output": True}, "0.5.10", False),
        ({"stream_output": False}, "0.5.10", True),
        ({"load_balance_method": "shortest_queue"}, "0.5.8", False),
    ],
)
def test_exactness(kwargs, release, exact):
    assert [change.exact for change in sc.translate(kwargs, release=release).changes] == [exact]


@pytest.mark.parametrize(
    ("kwargs", "written_for", "release", "exact"),
    [
        ({"enable_session_radix_cache": True}, "0.5.16", "0.5.17", False),
        ({"enable_session_radix_cache": True}, "0.5.17", "0.5.16", False),
        ({"enable_session_radix_cache": True}, "0.5.17", "0.5.18", True),
        ({"enable_session_radix_cache": False}, "0.5.16", "0.5.17", True),
        ({"min_free_slots_delay": 8}, "0.5.17", "0.5.18", False),
        ({"max_prefill_tokens": 512}, "0.5.23", "1.0.1", False),
        ({"max_prefill_tokens": 16384}, "0.5.23", "1.0.1", True),
        ({"mamba_max_states_per_path": 2}, "0.5.17", "0.5.23", True),
        ({"mamba_max_states_per_path": 2}, "0.5.23", "1.0.1", False),
        ({"mamba_max_states_per_path": -1}, "1.0.1", "0.5.23", True),
    ],
)
def test_an_option_that_was_redefined_is_kept_but_inexact(kwargs, written_for, release, exact):
    result = sc.translate(kwargs, release=release, written_for=written_for)
    assert result.kwargs == kwargs
    assert all(change.exact for change in result.changes) == exact


@pytest.mark.parametrize("name", ["dp_size", "attn_dp_size"])
def test_a_size_below_one_is_named(name):
    with pytest.raises(sc.CompatError, match="at least 1") as caught:
        sc.translate({"dp_size": 1, "attn_dp_size": 1, name: 0}, release="1.0.1")
    assert caught.value.problems[0][:2] == ("invalid", (name,))


def test_a_refused_strategy_does_not_blame_a_switch_that_is_off():
    with pytest.raises(sc.UnsupportedError) as caught:
        sc.translate({**INTERLEAVE, NSA_CP: False}, release="0.5.5")
    assert set(caught.value.problems[0].names) == set(INTERLEAVE)


def test_a_plain_rename_has_a_reason():
    (change,) = sc.translate({"cuda_graph_max_bs": 8}, release="1.0.1").changes
    assert change.reason == "this is the equivalent on SGLang 1.0.1"


def test_graphs_that_are_no_longer_forced_are_rewritten_and_not_pinned():
    result = sc.translate({ENABLE: True, "pp_size": 2}, release="0.5.10", written_for="0.5.9")
    (change,) = (change for change in result.changes if ENABLE in change.old)
    assert change[:3] == ({ENABLE: True}, {DISABLE: True}, "rewritten")


def test_a_default_that_a_rule_overrides_is_recorded():
    options = {"attention_backend": "tokenspeed_mla", "kv_cache_dtype": "auto"}
    changes = [change[:4] for change in sc.translate(options, release="1.0.1").changes]
    overridden = ({"kv_cache_dtype": "auto"}, {"kv_cache_dtype": "fp8_e4m3"}, "rewritten", False)
    assert overridden in changes


def test_grpc_port_works_beside_the_rust_server():
    options, env = {"grpc_port": 9000}, {"SGLANG_RUST_SERVER": "1"}
    assert outcome(options, "1.0.1", env=env) == options
    assert outcome(options, "1.0.1", env={"SGLANG_RUST_SERVER": "0"}) == "unsupported"
    env["SGLANG_GRPC_PORT"] = "9000"
    assert sc.translate({}, env=env, release="1.0.1").env == env


@pytest.mark.parametrize(
    ("written_for", "release", "options", "expected"),
    [
        ("0.5.11", "0.5.15.post1", {}, "kept"),
        ("0.5.15.post1", "0.5.16", {}, "dropped"),
        ("0.5.15.post1", "0.5.16", {"grpc_mode": True}, "kept"),
        ("0.5.14", "1.0.1", {}, "dropped"),
        ("0.5.16", "0.5.15.post1", {}, "unsupported"),
        ("0.5.16", "0.5.23", {}, "kept"),
        (None, "0.5.9", {}, "kept"),
        (None, "1.0.1", {}, "unsupported"),
    ],
)
def test_the_grpc_port_variable_starts_a_server_only_if_it_was_meant_to(
    written_for, release, options, expected
):
    env = {"SGLANG_GRPC_PORT": "9000"}
    how = {"release": release, "written_for": written_for}
    if expected == "unsupported":
        assert outcome(options, env=env, **how) == expected
    else:
        assert sc.translate(options, env=env, **how).env == (env if expected == "kept" else {})


def test_written_for_says_that_a_server_now_needs_an_admin_key():
    def mentions(options, written_for):
        changes = sc.translate(options, release="1.0.1", written_for=written_for).changes
        return any("admin_api_key" in str(change) and "403" in str(change) for change in changes)

    assert mentions({}, "0.5.4")
    assert mentions({}, "0.5.23")
    assert not mentions({"admin_api_key": "k"}, "0.5.23")
    assert not mentions({}, "1.0.1")


def test_every_option_at_its_default_works_on_every_release():
    """Trainers that mirror SGLang's parser pass every option."""
    for source, release in itertools.product(("0.5.1", "0.5.9", "0.5.17", "1.0.1"), RELEASES):
        fields = sc.get_release(source).fields
        defaults = {
            name: field.default for name, field in fields.items() if field.default is not ...
        }
        result = sc.translate(defaults, env={}, release=release, written_for=source, strict=False)
        refused = {name for c in result.changes if not c.exact and not c.new for name in c.old}
        # These defaults name kernels, layouts and behaviours that the oldest releases lack.
        refused -= {"lora_backend", "hicache_mem_layout", "fp4_gemm_runner_backend"}
        assert refused <= {"sampling_defaults", "trust_request_chat_template"}, (source, release)
        assert result.kwargs.keys() <= catalogue.snapshot("fields", release).keys()
