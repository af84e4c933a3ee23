"""`merge_options`: a later layer wins, in whatever spelling."""

import contextlib
import itertools

import pytest

import sglang_compat as sc
from sglang_compat._options.rules import SETTINGS
from sglang_compat._options.rules.setting import is_variable
from tests.samples import values_of

PAIR = {"dp_size": 4, "enable_dp_attention": True}
ENABLE, BACKEND = "enable_piecewise_cuda_graph", "cuda_graph_backend_prefill"
ENFORCE, BREAKABLE = "enforce_piecewise_cuda_graph", "enable_breakable_cuda_graph"
PREFILL_OFF, DECODE_OFF = "disable_prefill_cuda_graph", "disable_decode_cuda_graph"


@pytest.mark.parametrize(
    ("written_for", "earlier", "later", "stays"),
    [
        ("1.0.1", {"max_loras_per_batch": 2, "tp_size": 2}, {"max_device_loras": 8}, {"tp_size": 2}),
        ("1.0.1", {"max_device_loras": 8}, {"max_loras_per_batch": None}, {}),
        ("1.0.1", {"moe_a2a_backend": "deepep"}, {"enable_deepep_moe": False}, {}),
        ("1.0.1", {"moe_a2a_backend": "mooncake"}, {"enable_deepep_moe": False}, {"moe_a2a_backend": "mooncake"}),
        ("1.0.1", {"enable_ep_moe": True}, {"ep_size": 1}, {}),
        ("1.0.1", PAIR, {"attn_dp_size": 8}, {}),
        ("1.0.1", PAIR, {"attn_dp_size": 1}, {}),
        ("1.0.1", {"dp_size": 2}, {"attn_dp_size": 1}, {"dp_size": 2}),
        ("1.0.1", PAIR, {"dp_size": 2}, {"enable_dp_attention": True}),
        ("1.0.1", {"attn_dp_size": 8}, {"enable_dp_attention": False}, {}),
        ("1.0.1", {"attn_dp_size": 8}, {"dp_size": 1}, {"attn_dp_size": 8}),
        ("0.5.15", {"attn_dp_size": 8}, {"dp_size": 2}, {"enable_dp_attention": True}),
        ("1.0.1", {ENABLE: False}, {BACKEND: "breakable"}, {}),
        ("1.0.1", {BACKEND: "breakable"}, {PREFILL_OFF: True}, {}),
        ("1.0.1", {BACKEND: "breakable"}, {PREFILL_OFF: False}, {BACKEND: "breakable"}),
        ("1.0.1", {ENABLE: False, DECODE_OFF: True}, {PREFILL_OFF: False}, {DECODE_OFF: True}),
        ("1.0.1", {"disable_cuda_graph": True}, {DECODE_OFF: False}, {PREFILL_OFF: True}),
        ("0.5.9", {"disable_cuda_graph": True}, {ENABLE: True}, {DECODE_OFF: True}),
        ("1.0.1", {BACKEND: "breakable"}, {"disable_cuda_graph": True}, {}),
        ("0.5.9", {ENABLE: True}, {"disable_cuda_graph": True}, {ENABLE: True}),
        ("1.0.1", {"cuda_graph_config": {"decode": {"max_bs": 8, "bs": [1]}}}, {"cuda_graph_max_bs": 2}, {"cuda_graph_bs_decode": [1]}),
        ("1.0.1", {"cuda_graph_max_bs": 2}, {"cuda_graph_config": {"decode": {"max_bs": 8}}}, {}),
        ("1.0.1", {"enable_nsa_prefill_context_parallel": True}, {"enable_prefill_cp": False}, {}),
        ("0.5.12", {BACKEND: "tc_piecewise"}, {ENFORCE: False}, {}),
        ("0.5.12", {PREFILL_OFF: True}, {ENFORCE: False}, {PREFILL_OFF: True}),
        ("0.5.12", {PREFILL_OFF: True}, {"disable_piecewise_cuda_graph": False}, {}),
        ("0.5.12", {ENFORCE: True}, {PREFILL_OFF: False}, {ENFORCE: True}),
        ("0.5.12", {BACKEND: "full"}, {BREAKABLE: True}, {BACKEND: "breakable"}),
        ("0.5.12", {BACKEND: "disabled"}, {BREAKABLE: True}, {BACKEND: "disabled"}),
        ("0.5.12", {BREAKABLE: True}, {BACKEND: "full"}, {}),
    ],
)  # fmt: skip
def test_what_stays_of_the_earlier_layer(written_for, earlier, later, stays):
    assert sc.merge_options(earlier, None, later, written_for=written_for) == {**stays, **later}


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ({"attn_dp_size": 8}, {"dp_size": 2}),
        ({"dp_size": 2}, {"attn_dp_size": 8}),
        ({"enable_prefill_cp": True, "cp_strategy": "zigzag"}, {"nsa_prefill_cp_mode": "round-robin-split"}),
    ],
)  # fmt: skip
def test_an_unclear_override_is_refused(earlier, later):
    with pytest.raises(sc.ConflictError, match="not clear"):
        sc.merge_options(earlier, later, written_for="1.0.1")


@pytest.mark.parametrize("written_for", ["0.5.4", "0.5.12", "1.0.1"])
def test_two_layers_never_leave_a_conflict_behind(written_for):
    for setting in SETTINGS:
        names = [name for name in setting.names if not is_variable(name)]
        singles = [{name: value} for name in names for value in values_of(name)[:4]]
        for earlier, later in itertools.product(singles, repeat=2):
            try:
                merged = sc.merge_options(earlier, later, written_for=written_for)
            except sc.ConflictError:
                continue
            assert later.items() <= merged.items()
            with contextlib.suppress(sc.UnsupportedError):
                sc.translate(merged, env={}, release="0.5.23", written_for=written_for)


def test_a_bad_written_for_is_named():
    with pytest.raises(sc.CompatError, match="written_for='soon'"):
        sc.merge_options({}, written_for="soon")


def test_a_layer_must_be_a_mapping():
    with pytest.raises(sc.CompatError, match="must be a mapping"):
        sc.merge_options({}, ["--tp", "2"])
