"""Turns off what SGLang turns on by itself on a GPU, where that changes the captured states."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._base.errors import warn_once
from .._options.rules.graph_config import CONFIG, split_config
from .._options.rules.graphs import SWITCHES, Graphs
from .._options.rules.setting import Context
from .._releases import Release

_FUSION_OFF = "enforce_disable_flashinfer_allreduce_fusion"
_OLD_FUSION = "enable_flashinfer_allreduce_fusion"
# A fused all-reduce is finished by the next layer, so a hook between layers sees one rank's part.
_FUSIONS = (_OLD_FUSION, "flashinfer_allreduce_fusion_backend", "enable_aiter_allreduce_fusion")
# On ROCm these default to FP8 attention, an INT4 all-reduce, and sequences split over ranks.
_OFF_BY_DEFAULT = (
    "SGLANG_AITER_FP8_PREFILL_ATTN",
    "SGLANG_ENABLE_MINIMAX_M3_AMD_QUICK_REDUCE_INT4",
    "SGLANG_ROCM_MUSE_PREFILL_SP",
)


def without_fusion(options: Mapping[str, Any], release: Release) -> dict[str, Any]:
    """`options` have the release's own names. Also call `keep_fusion_off` on the result."""
    safe = without(options, _FUSIONS, "a fused all-reduce gives wrong hidden states")
    if _FUSION_OFF in release:
        safe[_FUSION_OFF] = True
    return safe


def keep_fusion_off(server_args: Any) -> None:
    """Before 0.5.10, building `ServerArgs` turns the fusion on, and no option prevents it."""
    if not hasattr(server_args, _FUSION_OFF):
        setattr(server_args, _OLD_FUSION, False)


def default_variables(release: Release) -> dict[str, str]:
    return {name: "0" for name in _OFF_BY_DEFAULT if release.reads(name)}


def without(options: Mapping[str, Any], names: tuple[str, ...], reason: str) -> dict[str, Any]:
    """Drops options that only affect speed, with a warning, so that the model still loads."""
    for name in names:
        if options.get(name):
            warn_once(f"{name} is ignored for a target model: {reason}.")
    return {name: value for name, value in options.items() if name not in names}


def graphs_in(options: Mapping[str, Any], release: Release) -> tuple[dict[str, Any], Graphs]:
    flat = {**options, **split_config(options.get(CONFIG), release)[0]}
    return flat, Context(release, release, flat, None).value_of(SWITCHES)
