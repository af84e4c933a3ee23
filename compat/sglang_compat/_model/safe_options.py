"""The options that any capture turns off or refuses, because they change the states."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._base.errors import Problem, warn_once
from .._options.rules import Context, Lookup
from .._options.rules.graph_config import CONFIG, split_config
from .._options.rules.graphs import SWITCHES, Graphs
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
# For each feature its options, with the values that mean "off" besides None and False.
Features = dict[str, dict[str, tuple[object, ...]]]
_NOT_COMPARED: Features = {
    "all-to-all exchanges, which cannot be interrupted when a rank fails": {
        "moe_a2a_backend": ("none",),
        "enable_tp_lm_head_all_to_all": (),
        "lm_head_vp_size": (1,),
    },
    "copying or moving experts between ranks": {
        "enable_eplb": (),
        "ep_num_redundant_experts": (),
        "init_expert_location": ("trivial",),
        "moe_dp_size": (1,),
        "dwdp_size": (1,),
        "dense_dwdp_size": (1,),
        "shared_experts_dwdp_size": (1,),
        "elastic_ep_backend": ("none",),
    },
    "splitting a sequence over ranks": {
        "attn_cp_size": (1,),
        "dcp_size": (1,),
        "enable_prefill_cp": (),
        "enable_prefill_context_parallel": (),
        "enable_dsa_prefill_context_parallel": (),
        "enable_nsa_prefill_context_parallel": (),
        "enable_attn_tp_input_scattered": (),
        "enable_layernorm_sp": (),
        "enable_scattered_sconv": (),
        "moe_dense_tp_size": (),
    },
    "LoRA adapters (merge them into the weights)": {"enable_lora": (), "lora_paths": ([],)},
    "speculative decoding": {"speculative_algorithm": ()},
    "diffusion decoding": {"dllm_algorithm": ()},
    "embedding models": {"is_embedding": ()},
    "disaggregation": {"disaggregation_mode": ("null",)},
    "overlapped batches": {"enable_two_batch_overlap": ()},
    "deferred weight loading": {"startup_weight_load_mode": ("serial",)},
    "SGLang's own choice of layers (pass layers=)": {
        "enable_return_aux_hidden_states": (),
        "return_aux_hidden_state_layer_ids": (),
    },
}


def without_fusion(options: Mapping[str, object], release: Release) -> dict[str, Any]:
    """`options` have the release's own names. Also call `keep_fusion_off` on the result."""
    safe = without(options, _FUSIONS, "a fused all-reduce gives wrong hidden states")
    if _FUSION_OFF in release:
        safe[_FUSION_OFF] = True
    return safe


def keep_fusion_off(server_args: object) -> None:
    """Before 0.5.10, building `ServerArgs` turns the fusion on, and no option prevents it."""
    if not hasattr(server_args, _FUSION_OFF):
        setattr(server_args, _OLD_FUSION, False)


def default_variables(release: Release) -> dict[str, str]:
    return {name: "0" for name in _OFF_BY_DEFAULT if release.reads(name)}


def without(options: Mapping[str, object], names: tuple[str, ...], reason: str) -> dict[str, Any]:
    """Drops options that only affect speed, with a warning, so that the model still loads."""
    for name in names:
        if options.get(name):
            warn_once(f"{name} is ignored for a target model: {reason}.")
    return {name: value for name, value in options.items() if name not in names}


def graphs_in(options: Mapping[str, object], release: Release) -> tuple[dict[str, Any], Graphs]:
    flat = {**options, **split_config(options.get(CONFIG), release)[0]}
    return flat, Context(release, release, flat, None).value_of(SWITCHES)


def unsupported_features(option: Lookup, caller: str, also: Features, remedy: str) -> list[Problem]:
    problems = []
    for feature, options in {**_NOT_COMPARED, **also}.items():
        for name, off_values in options.items():
            if option(name) not in (None, False, *off_values):
                message = f"{caller} does not support {feature}. {name} turns that on. {remedy}."
                problems.append(Problem("unsupported", (name,), message))
    return problems
