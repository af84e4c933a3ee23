"""Options that were renamed, inverted, merged or removed: one row each."""

from __future__ import annotations

from .setting import Context, Replacement, Values
from .single_value import SingleValue
from .spellings import Choice, Inverted, Prefixed, Spelling, Switch

_SPARSE_KERNELS = {"flashmla_prefill": "flashmla_sparse", "flashmla_decode": "flashmla_kv"}
_DELETED = "it was removed and has no replacement"
_QUANTIZATIONS = {"marlin": _DELETED, "qoq": _DELETED}
_MOE_RUNNERS = {"triton_kernel": "that runner was removed; 'triton' is a different runner"}


def _all_to_all(name: str) -> Choice:
    return Choice(name, {"flashinfer": "flashinfer_nvlink_one_sided"}, merged={"ascend_tp": "none"})


ALL_TO_ALL = SingleValue(
    _all_to_all("moe_a2a_backend"), Switch("enable_deepep_moe", "deepep"), unset=("none",)
)

RENAMED = (
    SingleValue("pp_max_micro_batch_size", "max_micro_batch_size"),
    SingleValue("otlp_traces_endpoint", "oltp_traces_endpoint"),
    SingleValue("kt_method", "kt_amx_method"),
    SingleValue("kt_weight_path", "kt_amx_weight_path"),
    SingleValue("max_device_loras", "max_loras_per_batch"),
    SingleValue("max_host_loras", "max_loaded_loras"),
    SingleValue("device_lora_eviction_policy", "lora_eviction_policy"),
    SingleValue("speculative_ngram_max_trie_depth", "speculative_ngram_branch_length"),
    SingleValue("enable_waterfill", "enable_deepep_waterfill"),
    SingleValue("enable_linear_replayssm_spec", "enable_gdn_replayssm_spec"),
    SingleValue("smg_http_sidecar_port", "grpc_http_sidecar_port"),
    SingleValue(
        "dsa_prefill_backend", "nsa_prefill_backend", Choice("nsa_prefill", _SPARSE_KERNELS)
    ),
    SingleValue("dsa_decode_backend", "nsa_decode_backend", Choice("nsa_decode", _SPARSE_KERNELS)),
    SingleValue(
        "incremental_streaming_output",
        Spelling("stream_output", inexact="the newer option also makes the text incremental"),
    ),
    SingleValue(
        "speculative_draft_window_size",
        Spelling(
            "speculative_dflash_draft_window_size",
            inexact="the newer option also limits some EAGLE drafts",
        ),
    ),
    SingleValue(
        "optimistic_prefill_attempts",
        Spelling("optimistic_prefill_retries", inexact="attempts include the first try"),
    ),
    SingleValue(
        Inverted("disable_flashinfer_autotune"), "enable_flashinfer_autotune", built_in=(False,)
    ),
)

MERGED = (
    ALL_TO_ALL,
    SingleValue(
        Choice("moe_runner_backend", removed=_MOE_RUNNERS),
        Switch("enable_flashinfer_cutlass_moe", "flashinfer_cutlass"),
        Switch("enable_flashinfer_trtllm_moe", "flashinfer_trtllm"),
        Switch("enable_flashinfer_mxfp4_moe", "flashinfer_mxfp4"),
        Switch("enable_triton_kernel_moe", "triton_kernel"),
        Switch("SGLANG_CUTLASS_MOE", "cutlass"),
    ),
    SingleValue(
        "flashinfer_allreduce_fusion_backend",
        Switch("enable_flashinfer_allreduce_fusion", "auto", also=("trtllm",), weak=True),
        Switch("SGLANG_FLASHINFER_MNNVL_CUTEDSL_AR_FUSION", "cutedsl"),
    ),
    SingleValue(
        "return_hidden_states_mode", Switch("enable_return_hidden_states", "full", weak=True)
    ),
    SingleValue("image_processor_backend", Switch("disable_fast_image_processor", "pil")),
    SingleValue("ep_join_mode", Switch("elastic_ep_rejoin", "recover")),
    SingleValue(
        "disaggregation_transfer_backend",
        Switch(
            "disaggregation_decode_enable_fake_auto",
            "fake",
            inexact="the fake backend replaces every transfer, not only those without a peer",
        ),
        unset=("mooncake",),
    ),
    SingleValue(
        "mm_feature_transport",
        Switch("SGLANG_USE_CUDA_IPC_TRANSPORT", "cuda_ipc", off="cpu"),
        Switch(
            "keep_mm_feature_on_device",
            "cuda_ipc",
            inexact="both keep features on the GPU, but only cuda_ipc limits their memory",
        ),
        built_in=("cpu",),
    ),
    SingleValue(
        "fp8_gemm_runner_backend",
        Switch("SGLANG_ENABLE_FLASHINFER_FP8_GEMM", "flashinfer_trtllm"),
        Switch("SGLANG_ENABLE_FLASHINFER_GEMM", "flashinfer_trtllm"),
        Switch("SGLANG_SUPPORT_CUTLASS_BLOCK_FP8", "cutlass"),
    ),
    SingleValue(
        Choice(
            "fp4_gemm_runner_backend",
            removed={"cutlass": "that kernel was removed; 'flashinfer_cutlass' is not the same"},
        ),
        # 0.5.9 consults the variable only under 'auto', which is not its default.
        Prefixed(
            "SGLANG_FLASHINFER_FP4_GEMM_BACKEND",
            "flashinfer_",
            ("cudnn", "cutlass", "trtllm"),
            until="0.5.9",
        ),
    ),
    SingleValue(
        "enable_prefill_delayer",
        Switch("SGLANG_SCHEDULER_DECREASE_PREFILL_IDLE", True, weak=True),
        unset=(False,),
    ),
    SingleValue("prefill_delayer_max_delay_passes", "SGLANG_PREFILL_DELAYER_MAX_DELAY_PASSES"),
    SingleValue(
        "prefill_delayer_token_usage_low_watermark",
        "SGLANG_PREFILL_DELAYER_TOKEN_USAGE_LOW_WATERMARK",
    ),
    SingleValue(
        "speculative_dspark_lm_head_dtype", Switch("SGLANG_ROCM_OPT_DSPARK_FP8_LM_HEAD", "fp8")
    ),
    SingleValue(
        "SGLANG_SANITIZE_NAN_LOGITS",
        Switch("enable_nan_detection", True, inexact="both replace NaN logits, in different ways"),
        summary="SGLANG_ENABLE_ASYNC_ASSERT=1 also detects NaN logits, but aborts on them",
    ),
)

RENAMED_VALUES = (
    SingleValue(_all_to_all("speculative_moe_a2a_backend")),
    SingleValue(Choice("speculative_moe_runner_backend", removed=_MOE_RUNNERS)),
    SingleValue(Choice("tool_call_parser", {"qwen25": "qwen", "glm45": "glm"})),
    SingleValue(Choice("reasoning_parser", {"nano_v3": "nemotron_3"})),
    SingleValue(
        # The parser of 0.5.1 lists 'mxfp4', but its kernel knows only 'default'.
        Choice(
            "flashinfer_mxfp4_moe_precision", merged={"mxfp4": "default"}, broken={"mxfp4": "0.5.1"}
        ),
        built_in=("default",),
    ),
    SingleValue(
        Choice("kv_cache_dtype", {"fp4_e2m1": "fp4_mx_block16"}, broken={"fp4_e2m1": "0.5.16"})
    ),
    SingleValue(Choice("elastic_ep_backend", merged={"none": None}, broken={"none": "1.0.1"})),
    SingleValue(
        Choice(
            "load_balance_method",
            {"shortest_queue": "total_requests", "minimum_tokens": "total_tokens"},
            merged={"decode_round_robin": "auto"},
            approximate=("shortest_queue", "minimum_tokens", "decode_round_robin"),
        )
    ),
    SingleValue(Choice("quantization", removed=_QUANTIZATIONS)),
    SingleValue(Choice("speculative_draft_model_quantization", removed=_QUANTIZATIONS)),
    SingleValue(Choice("bf16_gemm_backend", removed={"flashinfer_pr4266": _DELETED})),
    SingleValue(
        Choice("schedule_policy", removed={"priority": "use enable_priority_scheduling=True"})
    ),
)


class NewBehaviour(SingleValue):
    """An option that arrived with a default that changes behaviour. `built_in` is the old way."""

    def drop_or_refuse(self, value: object, given: Values, context: Context) -> Replacement:
        dropped = super().drop_or_refuse(value, given, context)
        if value in self.built_in:
            return dropped
        reason = f"{context.release} always behaves as with {self.built_in[0]!r}"
        return dropped._replace(reason=reason, exact=False)


OLD_BEHAVIOUR = (
    NewBehaviour("sampling_defaults", built_in=("openai",)),
    NewBehaviour("trust_request_chat_template", built_in=(True,)),
)

NO_OPS = tuple(
    SingleValue(name, no_op=True, summary=summary)
    for summary, names in {
        "it has no effect": (
            "crash_on_nan",
            "debug_tensor_dump_prefill_only",
            "disable_outlines_disk_cache",
            "num_continuous_decode_steps",
            "show_time_cost",
            "triton_attention_reduce_in_fp32",
        ),
        "it was only needed to pass a start-up check": ("prefill_round_robin_balance",),
        "the histogram is collected whenever metrics are on": ("collect_tokens_histogram",),
    }.items()
    for name in names
)

REMOVED = tuple(
    SingleValue(name, summary=summary)
    for summary, names in {
        "double sparsity was removed": (
            "enable_double_sparsity",
            "ds_channel_config_path",
            "ds_heavy_channel_num",
            "ds_heavy_channel_type",
            "ds_heavy_token_num",
            "ds_sparse_decode_threshold",
        ),
        "prefill-decode multiplexing was removed": (
            "enable_pdmux",
            "pdmux_config_path",
            "sm_group_num",
        ),
        "a server no longer takes its peer's parallel sizes as options": (
            "disaggregation_decode_dp",
            "disaggregation_decode_tp",
            "disaggregation_prefill_pp",
        ),
        "the match window now depends on speculative_ngram_max_trie_depth": (
            "speculative_ngram_max_match_window_size",
            "speculative_ngram_min_match_window_size",
        ),
        "the limits on multimodal preprocessing were removed": (
            "mm_max_concurrent_calls",
            "mm_per_request_timeout",
        ),
        "servers no longer register with a load balancer": ("pdlb_url",),
        "the loop that used this interval was removed": ("load_watch_interval",),
        "the hierarchical cache no longer binds to NUMA nodes": ("disable_hicache_numa_detect",),
        "the second set of graphs was removed": ("record_nolora_graph",),
        "tensor injection was removed": ("debug_tensor_dump_inject",),
        "torchao was removed; use a quantized checkpoint or quantization=": ("torchao_config",),
        "the synchronisation can no longer be skipped": ("speculative_skip_dp_mlp_sync",),
        "set block_size in the dllm_algorithm_config file": ("dllm_block_size",),
        "swa_full_tokens_ratio replaces it, on a different scale": ("hybrid_kvcache_ratio",),
        "enable_mis replaces it, with a fixed delimiter": ("multi_item_scoring_delimiter",),
        "hisparse_config replaces it, with different keys": (
            "hierarchical_sparse_attention_extra_config",
        ),
    }.items()
    for name in names
)

# Flags that never had an option of their own: flag, then its value ("" for none), then options.
FLAGS_WITHOUT_OPTION: dict[str, dict[str, dict[str, object]]] = {
    "--enable-flashinfer-cutedsl-moe": {"": {"moe_runner_backend": "flashinfer_cutedsl"}},
    "--monokernel-backend": {
        "amd": {"enable_amd_monokernel": True},
        "msa": {"enable_nvidia_megakernel": True},
    },
}

SETTINGS = (*RENAMED, *MERGED, *RENAMED_VALUES, *OLD_BEHAVIOUR, *NO_OPS, *REMOVED)
