"""Features with which captured states have not been shown to match Transformers."""

from __future__ import annotations

from .._base.errors import Problem
from .._options.rules.setting import Lookup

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


def unsupported_features(option: Lookup, caller: str, also: Features, remedy: str) -> list[Problem]:
    problems = []
    for feature, options in {**_NOT_COMPARED, **also}.items():
        for name, off_values in options.items():
            if option(name) not in (None, False, *off_values):
                message = f"{caller} does not support {feature}. {name} turns that on. {remedy}."
                problems.append(Problem("unsupported", (name,), message))
    return problems
