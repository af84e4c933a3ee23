"""The options beside which a release does not capture prefill graphs, unless it is forced to."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from ..._releases import Release
from .setting import Context, Values

MEMORY_SAVER, _SAVES_GRAPHS = "enable_memory_saver", "SGLANG_MEMORY_SAVER_CUDA_GRAPH"
_BREAKABLE_EXCHANGES = ("none", "deepep", "megamoe", "flashinfer", "flashinfer_nvlink_one_sided")


class Obstacle(NamedTuple):
    option: str
    since: str
    until: str | None
    is_on: Callable[[Any], bool] = bool

    def holds_on(self, release: Release) -> bool:
        return release.since(self.since) and not (self.until and release.since(self.until))


def _above_one(size: int) -> bool:
    return size > 1


OBSTACLES = (
    Obstacle("speculative_algorithm", "0.5.10", "0.5.11"),
    # In 0.5.15 the default runner stopped using torch.compile, which had these limits.
    Obstacle("enable_torch_compile", "0.5.10", "0.5.15"),
    Obstacle("enable_deterministic_inference", "0.5.10", "0.5.15"),
    Obstacle("enable_hierarchical_cache", "0.5.10", "0.5.15"),
    Obstacle("cpu_offload_gb", "0.5.10", "0.5.15"),
    Obstacle("enable_symm_mem", "0.5.10", "0.5.15"),
    Obstacle("enable_eplb", "0.5.10", "0.5.15"),
    Obstacle("expert_distribution_recorder_mode", "0.5.10", "0.5.15"),
    Obstacle("dllm_algorithm", "0.5.10", "0.5.15"),
    Obstacle("load_format", "0.5.10", "0.5.15", lambda name: name == "gguf"),
    Obstacle("quantization", "0.5.10", "0.5.15", lambda name: name == "gguf"),
    Obstacle("model_path", "0.5.10", "0.5.15", lambda path: str(path).endswith(".gguf")),
    Obstacle("debug_cuda_graph", "0.5.11", "0.5.15"),
    Obstacle("enable_dsa_prefill_context_parallel", "0.5.13", "0.5.15"),
    Obstacle("pp_size", "0.5.10", "0.5.15", _above_one),
    Obstacle("pp_size", "0.5.19", None, _above_one),
    Obstacle("disaggregation_mode", "0.5.10", "0.5.15", lambda mode: mode != "null"),
    Obstacle("disaggregation_mode", "0.5.15", "0.5.16", lambda mode: mode == "prefill"),
    Obstacle("disaggregation_mode", "0.5.16", None, lambda mode: mode == "decode"),
    Obstacle("enable_lora", "0.5.10", "0.5.17"),
    Obstacle("lora_paths", "0.5.10", "0.5.17"),
    Obstacle("enable_dp_attention", "0.5.10", "0.5.17"),
    Obstacle("attn_dp_size", "0.5.10", "0.5.17", _above_one),
    Obstacle("attn_cp_size", "0.5.10", "0.5.17", _above_one),
    Obstacle("enable_deepep_moe", "0.5.10", "0.5.17"),
    Obstacle("moe_a2a_backend", "0.5.10", "0.5.17", lambda name: name != "none"),
    Obstacle("moe_a2a_backend", "0.5.17", "1.0.1", lambda name: name not in _BREAKABLE_EXCHANGES),
    Obstacle(
        "moe_a2a_backend",
        "1.0.1",
        None,
        lambda name: name not in (*_BREAKABLE_EXCHANGES, "deepep_v2", "flashinfer_megamoe"),
    ),
    Obstacle("dcp_size", "0.5.16", None, _above_one),
    Obstacle("enable_two_batch_overlap", "0.5.17", None),
)


@lru_cache(maxsize=256)
def _obstacles_on(release: Release) -> dict[str, Callable[[Any], bool]]:
    return {each.option: each.is_on for each in OBSTACLES if each.holds_on(release)}


def obstacles_among(options: Values | None, release: Release) -> list[str]:
    """The options for which `release` turns prefill graphs off by itself."""
    obstacles, given = _obstacles_on(release), options or {}
    named = obstacles.keys() & given.keys()
    return sorted(name for name in named if given[name] and obstacles[name](given[name]))


def memory_saver_stops_breakable(context: Context) -> bool:
    """Whether the 'breakable' runner would raise, once the weights are loaded."""
    if not context.option(MEMORY_SAVER) or context.release.since("1.0.1"):
        return False
    if context.env is None:  # the variable may well be set, where the source had no such fault
        return context.source.since("1.0.1") or not context.source.since("0.5.15")
    return context.is_on(_SAVES_GRAPHS)
