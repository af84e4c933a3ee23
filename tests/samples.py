"""Inputs that exercise every rule, drawn from the catalogue so that a new rule is covered too."""

import json
from pathlib import Path

from sglang_compat._options.rules import RULES
from sglang_compat._options.rules.setting import is_variable
from sglang_compat._options.rules.single_value import SingleValue
from sglang_compat._releases import catalogue

RELEASES = catalogue.versions()
OPTIONS = sorted(name for name in RULES if not is_variable(name))
VARIABLES = sorted(name for name in RULES if is_variable(name))

_BY_TYPE = {
    "bool": [True, False],
    "int": [1, 4],
    "float": [0.5],
    "str": ["text"],
    "list[int]": [[0, 1], [2, 8]],
    "list": [["a", "b"]],
}
_BY_NAME = {
    "dtype": ["bf16", "torch.float32", "half", None],
    "cuda_graph_config": [
        {"decode": {"max_bs": 64}},
        {"prefill": {"backend": "disabled"}, "decode": {"backend": "disabled"}},
        {"prefill": {"backend": "tc_piecewise", "tc_compiler": "eager", "bs": [8, 16]}},
        {"prefill": {"backend": "full", "full_prefill_max_req": 2}},
    ],
    "engram_config": [{"placement": "cpu"}, {"lookup": "peer_read"}, {"lookup": "all_to_all"}],
    "json_model_override_args": ['{"a": 1}', {"a": 1}],
    "preferred_sampling_params": [{"top_k": 1}],
    "speculative_draft_attention_backend": ["nsa", "dsa", "triton"],
    "SGLANG_FLASHINFER_FP4_GEMM_BACKEND": ["cutlass", "trtllm"],
    "SGLANG_DSV41_ENGRAM_HOST_TABLE_LAYOUT": ["shared", "per_rank"],
}
_TEXT = {"bool": ["1", "false"], "int": ["3"], "float": ["2", "1500"], "str": ["1"]}


def values_of(name):
    known = _BY_NAME.get(name.replace("SGL_", "SGLANG_"))
    if known:
        return known
    if is_variable(name):
        rule = RULES[name]
        return _TEXT[rule.variable_type(name) if isinstance(rule, SingleValue) else "bool"]
    types = {kind for r in catalogue.history("fields", name) for kind in r["type"].split("|")}
    prefix = f"{name}="
    choices = [key[len(prefix) :] for key in catalogue.table("choices") if key.startswith(prefix)]
    if choices and types <= {"str", "None"}:
        return choices
    return [] if choices else [v for kind in sorted(types) for v in _BY_TYPE.get(kind, ())]


def single_inputs():
    """`(kwargs, env)` with one entry between them."""
    yield from (({name: value}, {}) for name in OPTIONS for value in values_of(name))
    yield from (({}, {name: value}) for name in VARIABLES for value in values_of(name))


# SpecForge's options for its EAGLE3 target, as written for SGLang 0.5.9.
SPECFORGE = json.loads(Path(__file__).with_name("specforge.json").read_text())
