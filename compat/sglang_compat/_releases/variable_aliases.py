"""Old names of variables that SGLang's `environ.py` still takes in place of the new ones."""

from __future__ import annotations

from . import Release, catalogue, changes

# The first and the last release that pass the value on with its meaning.
ALIASES = {
    "SGLANG_AITER_MLA_DCP_DECODE_BACKEND": ("0.5.22", "0.5.23"),
    "SGLANG_CUTEDSL_MOE_NVFP4_DISPATCH": ("0.5.6.post1", "0.5.20"),
    "SGLANG_DISABLE_TP_MEMORY_INBALANCE_CHECK": ("0.5.18", "0.5.20"),
    "SGLANG_ENABLE_FLASHINFER_GEMM": ("0.5.5.post3", "0.5.9"),
    "SGLANG_ENABLE_LOGITS_PROCESSER_CHUNK": ("0.5.16", "0.5.20"),
    "SGLANG_ENABLE_NVTX": ("0.5.14", "0.5.20"),
    "SGLANG_ENABLE_THINKING": ("0.5.12", "0.5.20"),
    "SGLANG_EPLB_ROCM_P2P_BATCH_CHUNK_SIZE": ("0.5.16", "0.5.23"),
    "SGLANG_FORWARD_TIMEOUT_MS": ("0.5.9", "0.5.20"),
    "SGLANG_GC_LOG": ("0.5.4.post1", "0.5.20"),
    "SGLANG_LOGITS_PROCESSER_CHUNK_SIZE": ("0.5.16", "0.5.20"),
    "SGLANG_NPU_USE_TRITON_KV_CACHE_STORE": ("0.5.18", "0.5.20"),
    "SGLANG_NSA_ENABLE_MTP_PRECOMPUTE_METADATA": ("0.5.13", "0.5.14"),
    "SGLANG_NSA_FUSE_TOPK": ("0.5.13", "0.5.20"),
    "SGLANG_NSA_HIP_DISABLE_PRESHUFFLE": ("0.5.13", "0.5.20"),
    "SGLANG_NSA_PREFILL_DENSE_ATTN_KV_LEN_THRESHOLD": ("0.5.13", "0.5.20"),
    "SGLANG_OPERATIONS_ENABLE_PROFILE": ("0.5.14", "0.5.20"),
    "SGLANG_OPT_SWA_RELEASE_LEAF_LOCK_AFTER_WINDOW": ("0.5.22", "0.5.23"),
    "SGLANG_QUEUED_TIMEOUT_MS": ("0.5.9", "0.5.20"),
    "SGLANG_REASONING_EFFORT": ("0.5.12", "0.5.20"),
    "SGLANG_USE_JIT_ALL_REDUCE": ("0.5.12", "0.5.20"),
    "SGLANG_USE_TRITON_ROUTER_SUM": ("0.5.23", "0.5.23"),
}


def is_alias(name: str, release: Release) -> bool:
    if name.startswith("SGL_"):
        is_copied = release.has(changes.OLD_PREFIX_IS_COPIED) and not release.checks_variables
        return is_copied and release.reads(name.replace("SGL_", "SGLANG_", 1))
    if name not in ALIASES:
        return False
    first, last = ALIASES[name]
    return release.since(first) and catalogue.is_at_least(last, release.basis)
