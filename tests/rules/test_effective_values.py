"""What `resolved` makes of the fields that SGLang has resolved. `tests/probed` has the real ones."""

from types import SimpleNamespace

import pytest

import sglang_compat as sc
from sglang_compat._options.rules import setting_of
from sglang_compat._options.rules.setting import Context, RefusedError
from tests.rules.test_options import (
    ALL_OFF,
    BACKEND,
    BREAKABLE,
    DECODE_OFF,
    DISABLE,
    ENABLE,
    ENFORCE,
    NSA_CP,
    OFF,
    PAIR,
    ZIGZAG,
)

DECODE = "cuda_graph_backend_decode"
MODE, METRICS = "expert_balancedness_report_mode", "enable_expert_distribution_metrics"
CAP = "mamba_max_states_per_path"


def graphs(decode, prefill, locked=()):
    config = SimpleNamespace(
        decode=SimpleNamespace(backend=decode, max_bs=8, bs=[1, 8]),
        prefill=SimpleNamespace(backend=prefill, max_bs=64, bs=[64]),
    )
    return {"cuda_graph_config": config, "_cuda_graph_config_locked": locked}


def effective(name, fields, release, written_for=None):
    release = sc.get_release(release)
    env = {n: value for n, value in fields.items() if n.isupper()}
    values = {**{n: field.default for n, field in release.fields.items()}, **fields}
    context = Context(release, sc.get_release(written_for or release), options=None, env=env)
    try:
        return setting_of(name).effective(name, values.get, context)
    except RefusedError as refused:
        return refused.kind


@pytest.mark.parametrize(
    ("release", "fields", "expected"),
    [
        ("0.5.9", {}, {ENABLE: False, ENFORCE: False, OFF: True, BACKEND: "disabled", DECODE: "full", DECODE_OFF: False}),
        ("0.5.9", {ENABLE: True, ALL_OFF: True}, {ENFORCE: True, DISABLE: False, BACKEND: "tc_piecewise", DECODE: "disabled", DECODE_OFF: True}),
        ("0.5.12", {}, {ENABLE: True, ENFORCE: False, OFF: False, BREAKABLE: False}),
        ("0.5.12", {DISABLE: True, ENFORCE: True}, {ENABLE: False, ENFORCE: False}),
        ("0.5.12", {BREAKABLE: True, ENFORCE: True}, {BACKEND: "breakable", BREAKABLE: True, ENFORCE: True}),
        ("1.0.1", graphs("full", "breakable"), {ENABLE: True, ENFORCE: False, ALL_OFF: False, BREAKABLE: True}),
        ("1.0.1", graphs("full", "full", [("prefill", "backend")]), {ENFORCE: True, BACKEND: "full"}),
        ("1.0.1", graphs("disabled", "disabled"), {ALL_OFF: True, DISABLE: True, ENABLE: False}),
        ("1.0.1", graphs("full", "full"), {"cuda_graph_max_bs": 8, "cuda_graph_bs": [1, 8], "piecewise_cuda_graph_max_tokens": 64}),
        ("1.0.1", {}, {ENABLE: "invalid"}),
        ("0.5.9", {"cuda_graph_max_bs": 8}, {"cuda_graph_max_bs_decode": 8, "cuda_graph_bs_decode": None}),
        ("0.5.9", PAIR, {"attn_dp_size": 4, "dp_size": 4, "enable_dp_attention": True}),
        ("0.5.9", {"dp_size": 4}, {"attn_dp_size": 1, "dp_size": 4, "enable_dp_attention": False}),
        ("1.0.1", {"attn_dp_size": 2}, {"attn_dp_size": 2, "dp_size": 1, "enable_dp_attention": True}),
        ("1.0.1", ZIGZAG, {"cp_strategy": "zigzag", "nsa_prefill_cp_mode": "in-seq-split", NSA_CP: True}),
        ("1.0.1", {}, {"cp_strategy": None, "prefill_cp_mode": None, NSA_CP: False}),
        ("0.5.7", {NSA_CP: True}, ZIGZAG),
        ("0.5.12", {NSA_CP: True}, {"cp_strategy": "interleave", "enable_prefill_context_parallel": False}),
        ("1.0.1", {"ep_size": 2}, {"ep_size": 2, "enable_ep_moe": True}),
        ("1.0.1", {}, {"enable_ep_moe": False, MODE: "off", METRICS: False}),
        ("0.5.9", {METRICS: True}, {MODE: "server_log", METRICS: True}),
        ("0.5.9", {METRICS: True, "SGLANG_ENABLE_EPLB_BALANCEDNESS_METRIC": "1"}, {MODE: "prometheus"}),
        ("1.0.1", {"hybrid_cache_checkpoints_level": 2}, {CAP: 1}),
        ("1.0.1", {"hybrid_cache_checkpoints_level": 3}, {CAP: -1}),
        ("1.0.1", {CAP: 5}, {CAP: 5}),
        ("1.0.1", {"disable_overlap_schedule": True}, {"enable_beta_spec": False}),
        ("0.5.9", {"SGLANG_ENABLE_SPEC_V2": "1"}, {"enable_beta_spec": True}),
        ("0.5.12", {}, {"enable_beta_spec": True}),
        ("1.0.1", {"moe_a2a_backend": "deepep"}, {"enable_deepep_moe": True}),
        ("1.0.1", {"moe_a2a_backend": "mooncake"}, {"enable_deepep_moe": False}),
        ("1.0.1", {"flashinfer_allreduce_fusion_backend": "mnnvl"}, {"enable_flashinfer_allreduce_fusion": True}),
        ("1.0.1", {"disable_flashinfer_autotune": True}, {"enable_flashinfer_autotune": False}),
        ("0.5.4", {}, {"disable_flashinfer_autotune": True, "cuda_graph_config": "unsupported"}),
        ("1.0.1", {}, {"torchao_config": "unsupported"}),
    ],
)  # fmt: skip
def test_every_name_of_a_setting_gives_its_value(release, fields, expected):
    assert {name: effective(name, fields, release) for name in expected} == expected


def test_dp_size_is_given_as_written_for_means_it():
    assert effective("dp_size", {"attn_dp_size": 2}, "1.0.1", written_for="0.5.15") == 2
    assert effective("dp_size", PAIR, "0.5.15", written_for="1.0.1") == 1
    assert effective("dp_size", {"dp_size": 4}, "0.5.15", written_for="1.0.1") == 4
