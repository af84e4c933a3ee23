"""Variables that were renamed, inverted or removed. Each `SGLANG_X` is also read as `SGL_X`."""

from __future__ import annotations

from . import text
from .setting import Context, RefusedError, Replacement, Setting, Values, agreed, equivalent_on
from .single_value import SingleValue
from .spellings import Digit, Inverted, Milliseconds, Spelling


class Retired(SingleValue):
    """A variable that matters to us only after its last reader is gone."""

    def translate(self, given: Values, context: Context) -> Replacement:
        release = context.release
        if self._predates(release) and not any(map(release.rejects, given)):
            self.read(given, context)  # a conflict is one on every release
            return Replacement(given)
        return super().translate(given, context)


class ContextParallelVersion(Retired):
    """0 is not just the default: if the variable is unset, SGLang sets it to 1 for some models."""

    def drop_or_refuse(self, value: object, given: Values, context: Context) -> Replacement:
        if value is False:
            raise RefusedError("unsupported", given, f"{self.summary}; unset it")
        return super().drop_or_refuse(value, given, context)


class Unruled(Setting):
    """`SGLANG_X` and `SGL_X`, for an X that no row names. Only the prefix can be wrong."""

    def __init__(self, name: str) -> None:
        bare = name.partition("_")[2]
        self.names = (f"SGLANG_{bare}", f"SGL_{bare}")

    def translate(self, given: Values, context: Context) -> Replacement:
        release, (new, old) = context.release, self.names
        value = agreed({name: self._comparable(name, given[name]) for name in given})
        rejected = [name for name in given if release.rejects(name)]
        if rejected and release.rejects(new):
            raise RefusedError("unsupported", rejected, "it would fail at start-up, so unset it")
        kept = given.get(new) or given.get(old, "")
        if release.checks_variables and kept:
            text.parse(min(given), kept, release.variable(new).get("type", "str"))
        if old in given and (rejected or release.variable(new)):
            kept = "" if value is None else kept
            return Replacement({new: kept}, equivalent_on(release))
        return Replacement(given)

    def _comparable(self, name: str, raw: str) -> object:
        try:
            return text.parse(name, raw, text.declared_type(self.names[0]))
        except RefusedError:
            return raw


IMBALANCE_CHECK = SingleValue(
    "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK",
    Inverted("SGLANG_DISABLE_TP_MEMORY_INBALANCE_CHECK"),
    summary="from 0.5.7 SGLang ignores the old name, or copies its value without inverting it",
)

# New name to old name, both without the prefix SGLANG_.
_RENAMES = {
    "AITER_MLA_DECODE_BACKEND": "AITER_MLA_DCP_DECODE_BACKEND",
    "DEFAULT_THINKING": "ENABLE_THINKING",
    "DISABLE_OVERLAP_AFTER_PREFILL": "DISABLE_CONSECUTIVE_PREFILL_OVERLAP",
    "DSA_ENABLE_MTP_PRECOMPUTE_METADATA": "NSA_ENABLE_MTP_PRECOMPUTE_METADATA",
    "DSA_FUSE_TOPK": "NSA_FUSE_TOPK",
    "DSA_HIP_DISABLE_PRESHUFFLE": "NSA_HIP_DISABLE_PRESHUFFLE",
    "DSA_PREFILL_DENSE_ATTN_KV_LEN_THRESHOLD": "NSA_PREFILL_DENSE_ATTN_KV_LEN_THRESHOLD",
    "DSV4_REASONING_EFFORT": "REASONING_EFFORT",
    "ENABLE_LOGPROB_CHUNK": "ENABLE_LOGITS_PROCESSER_CHUNK",
    "ENABLE_NVTX_OPERATIONS": "OPERATIONS_ENABLE_PROFILE",
    "ENABLE_NVTX_SCHEDULER": "ENABLE_NVTX",
    "EPLB_P2P_BATCH_CHUNK_SIZE": "EPLB_ROCM_P2P_BATCH_CHUNK_SIZE",
    "LOG_GC": "GC_LOG",
    "LOGPROB_CHUNK_SIZE": "LOGITS_PROCESSER_CHUNK_SIZE",
    "MOE_NVFP4_DISPATCH": "CUTEDSL_MOE_NVFP4_DISPATCH",
    "NPU_USE_TRITON_PREFIX_KV_CACHE_STORE": "NPU_USE_TRITON_KV_CACHE_STORE",
    "OPT_RELEASE_PREFILL_SWA": "OPT_SWA_RELEASE_LEAF_LOCK_AFTER_WINDOW",
    "OPT_SCHEDULER_SHM_SYNC": "Q35MF_EDGE_SHM_SYNC",
    "OPT_SCHEDULER_SHM_SYNC_LEADER_TCP": "Q35MF_EDGE_MULTIHOST_TCP",
    "OPT_SCHEDULER_SHM_SYNC_MULTIHOST": "Q35MF_EDGE_SHM_SYNC_MULTIHOST",
    "OPT_SMALL_FIELD_COPY_VECTORIZED": "Q35MF_BK_VEC_COPY",
    "OPT_SPEC_COMPACT_VERIFY_SAMPLING": "Q35MF_EDGE_SPARSE_VERIFY_SAMPLING",
    "OPT_SPEC_PACKED_VERIFY_BCAST": "Q35MF_EDGE_PACKED_VERIFY_BCAST",
    "OPT_SPEC_POST_VERIFY_ONE_LAUNCH_LOAD": "Q35MF_MKH_N3C",
    "OPT_SPEC_VERIFY_REUSE_STAGED_INPUTS": "Q35MF_MKH_N3B",
    "OPT_TRTLLM_MHA_CHAIN_VERIFY": "Q35MF_EDGE_CHAIN_TREE",
    "OPT_USE_CUSTOM_ALL_REDUCE_V2": "USE_JIT_ALL_REDUCE",
    "USE_CUDA_MXFP4_DECODE_MOE": "K31_DECODE_MOE",
    "USE_CUSTOM_ROUTER_SUM": "USE_TRITON_ROUTER_SUM",
    "USE_HIP_K3_FLYDSL_SOURCE": "K3_FLYDSL_SOURCE",
    "USE_HIP_K3_KDA_FUSED_BACKEND": "ROCM_K3_KDA_FUSED_BACKEND",
}
# Some releases read these under SGL_ only, though they declare the SGLANG_ name.
_PREFIX_ONLY = (
    "CHUNKED_PREFIX_CACHE_THRESHOLD",
    "CPU_QUANTIZATION",
    "DG_CACHE_DIR",
    "ENABLE_JIT_DEEPGEMM",
    "FORCE_SHUTDOWN",
    "IN_DEEPGEMM_PRECOMPILE_STAGE",
    "IS_FIRST_RANK_ON_NODE",
    "JIT_DEEPGEMM_PRECOMPILE",
    "USE_DEEPGEMM_BMM",
)

SETTINGS = (
    IMBALANCE_CHECK,
    *(SingleValue(f"SGLANG_{new}", f"SGLANG_{old}") for new, old in _RENAMES.items()),
    *(SingleValue(f"SGLANG_{name}") for name in _PREFIX_ONLY),
    SingleValue(Digit("SGLANG_DG_USE_NVRTC")),
    SingleValue("SGLANG_SYNC_TOKEN_IDS_ACROSS_TP", "SYNC_TOKEN_IDS_ACROSS_TP"),
    SingleValue(
        "SGLANG_RETURN_ORIGINAL_LOGPROB", Spelling("RETURN_ORIGINAL_LOGPROB", until="0.5.3.post3")
    ),
    SingleValue(
        "SGLANG_REQ_WAITING_TIMEOUT", Milliseconds("SGLANG_QUEUED_TIMEOUT_MS"), built_in=(0, -1)
    ),
    SingleValue(
        "SGLANG_REQ_RUNNING_TIMEOUT", Milliseconds("SGLANG_FORWARD_TIMEOUT_MS"), built_in=(0, -1)
    ),
    SingleValue("SGLANG_JIT_DEEPGEMM_COMPILE_WORKERS", no_op=True, summary="nothing reads it"),
    Retired("SGLANG_TRACE_QWEN35_FINAL_NORM", no_op=True, summary="it has no effect"),
    Retired(
        "SGLANG_OPT_SM120_MTP_ROUTER_TOP22", no_op=True, summary="it only chose a slower kernel"
    ),
    ContextParallelVersion(
        "SGLANG_ENABLE_CP_V2", built_in=(True,), summary="V1 was removed, so V2 is always used"
    ),
    Retired("SGLANG_DSPARK_FAST_SAMPLING", summary="DSpark drafts now always use fast sampling"),
    Retired(
        "SGLANG_DSPARK_FOLDED_SAMPLING",
        summary="see SGLANG_DSPARK_USE_GREEDY_DRAFT and SGLANG_DSPARK_FOLDED_PROPOSAL",
    ),
    Retired(
        "SGLANG_USE_SGL_XPU",
        built_in=("1", "true", "True"),
        summary="for the Triton kernels, pass moe_runner_backend='triton'",
    ),
    Retired(
        "SGLANG_DISAGGREGATION_SAMPLING_MASK_MAX_TOKENS",
        summary="set SGLANG_ENABLE_DISAGG_SAMPLING_MASK=1 and pass sampling_mask_max_tokens",
    ),
    Retired("SGLANG_ENABLE_GRPC", summary="unset it and pass grpc_port, which starts the server"),
)

# SGLang overwrites these from the options named, so setting them does nothing on any release.
OUTPUT_ONLY = {
    "SGLANG_ENABLE_TORCH_COMPILE": "enable_torch_compile",
    "SGLANG_ENABLE_DETERMINISTIC_INFERENCE": "enable_deterministic_inference",
    "SGLANG_DISABLE_OUTLINES_DISK_CACHE": "disable_outlines_disk_cache",
}
