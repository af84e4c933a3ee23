"""`options_of` and `replace`, judged by the state that the real release resolves to."""

import copy
import json
import os
import pickle

import pytest

import sglang_compat as sc
from tests import models
from tests.probed.test_resolution import RELEASE

pytestmark = pytest.mark.runs
DP_ATTENTION = {"tp_size": 4, "dp_size": 2, "enable_dp_attention": True}
CASES = [
    {},
    DP_ATTENTION,
    {**DP_ATTENTION, "chunked_prefill_size": 4096, "schedule_conservativeness": 0.7},
    {"tp_size": 2, "enable_ep_moe": True, "api_key": "hush", "dtype": "bf16"},
    {"cuda_graph_max_bs": 24, "enable_piecewise_cuda_graph": False, "tokenizer_path": "other"},
    {"cuda_graph_bs": [1, 3], "disable_radix_cache": True, "json_model_override_args": {"a": 1}},
    {"cuda_graph_config": {"decode": {"backend": "disabled"}}, "lora_target_modules": {"a", "b"}},
]
FILLED_IN_LAZILY = RELEASE.since("0.5.19")


def ours(**options):
    return sc.server_args(
        **{"model_path": models.saved(weights=False), "random_seed": 7, **options}
    )


def foreign(**options):
    from sglang.srt.server_args import ServerArgs

    options = {"model_path": models.saved(weights=False), "random_seed": 7, **options}
    return ServerArgs(**sc.translate(options).kwargs)


def state(args):
    """Every field, as SGLang itself reports it once it has resolved them."""
    if not FILLED_IN_LAZILY:
        return {name: getattr(args, name) for name in RELEASE.fields}
    duplicate = copy.deepcopy(args)
    duplicate.resolve_once()
    return duplicate.resolved_dict()


def assign(args, **values):
    if hasattr(args, "override"):
        args.override("test", **values)
    elif RELEASE.basis == "0.5.18":
        pytest.skip("this release allows no assignment")
    else:
        for name, value in values.items():
            setattr(args, name, value)


@pytest.mark.parametrize("build", [ours, foreign])
@pytest.mark.parametrize("options", CASES, ids=range(len(CASES)))
def test_a_rebuilt_object_resolves_alike(build, options):
    args = pickle.loads(pickle.dumps(build(**options)))
    expected = state(args)
    assert state(sc.server_args(**sc.options_of(args))) == expected
    assert state(sc.replace(sc.replace(args), port=31000))["port"] == 31000
    getattr(args, "resolve_once", bool)()
    assert state(sc.replace(sc.replace(args))) == expected == state(args)


@pytest.mark.parametrize("build", [ours, foreign])
def test_a_change_in_any_spelling_is_as_if_it_had_been_given(build):
    start = {**DP_ATTENTION, "max_loras_per_batch": 2, "mem_fraction_static": 0.5}
    changes = {"attn_dp_size": 4, "max_device_loras": 3, "cuda_graph_max_bs": 16}
    expected = build(tp_size=4, mem_fraction_static=0.5, **changes)
    changed = sc.replace(build(**start), **changes)
    for name in (*changes, "chunked_prefill_size", "schedule_conservativeness", "cuda_graph_bs"):
        assert sc.resolved(changed, name) == sc.resolved(expected, name)


def test_what_was_implied_follows_a_change():
    changed = sc.replace(ours(tp_size=2, enable_ep_moe=True), tp_size=4)
    assert state(changed)["ep_size"] == 4


def test_changes_mean_what_they_mean_to_the_builders_written_for():
    args = sc.replace(ours(written_for="0.5.9", **DP_ATTENTION), dp_size=4)
    assert state(args) == state(ours(tp_size=4, attn_dp_size=4, enable_piecewise_cuda_graph=False))
    assert state(sc.server_args(**sc.options_of(args))) == state(args)


def test_the_seed_that_sglang_drew_is_kept():
    args = ours(random_seed=None)
    getattr(args, "resolve_once", bool)()
    assert state(sc.replace(args, port=1))["random_seed"] == state(args)["random_seed"]


@pytest.mark.parametrize("build", [ours, foreign])
def test_assignments_are_kept(build):
    args = build(host="[::1]", sleep_on_idle=True, **DP_ATTENTION)
    assign(args, host="::1", sleep_on_idle=False, chunked_prefill_size=512, trainer_rank=3)
    before = dict(os.environ)
    options = sc.options_of(args)
    assert dict(os.environ) == before
    names = ("host", "sleep_on_idle", "chunked_prefill_size", "schedule_conservativeness")
    for new in (sc.server_args(**options), sc.replace(sc.replace(args), port=1)):
        assert [state(new)[name] for name in names] == [state(args)[name] for name in names]
    assert new.trainer_rank == 3


def test_an_assignment_that_no_option_can_repeat_is_refused():
    if FILLED_IN_LAZILY:
        pytest.skip("an assignment is input there")
    args = ours(tp_size=2, moe_a2a_backend="deepep")
    assign(args, ep_size=1)
    with pytest.raises(sc.UnsupportedError, match="ep_size"):
        sc.options_of(args)
    assert sc.replace(args, ep_size=2).ep_size == 2


def test_an_option_that_became_a_variable_is_kept():
    if not RELEASE.reads("SGLANG_ENABLE_SPEC_V2") or RELEASE.since("0.5.14"):
        pytest.skip("it is no variable here")
    args = ours(enable_beta_spec=True)
    for rebuild in (sc.replace, lambda args: sc.server_args(**sc.options_of(args))):
        ours()
        assert "SGLANG_ENABLE_SPEC_V2" not in os.environ
        rebuild(args)
        assert os.environ["SGLANG_ENABLE_SPEC_V2"] == "1"


def test_what_is_remembered_is_json_without_keys():
    import torch

    args = ours(api_key="hush", dtype=torch.float16, lora_target_modules={"a"})
    (record,) = (value for name, value in vars(args).items() if "compat" in name)
    assert "hush" not in json.dumps(record)
    assert sc.options_of(args)["api_key"] == "hush"


@pytest.mark.parametrize(("written_for", "size"), [("0.5.9", 2), ("0.5.16", 2), ("1.0.1", 1)])
def test_dp_size_as_another_release_has_it(written_for, size):
    assert sc.resolved(ours(**DP_ATTENTION), "dp_size", written_for=written_for) == size
    assert sc.resolved(ours(dp_size=2), "dp_size", written_for=written_for) == 2


def test_a_value_that_sglang_falls_back_on_is_resolved():
    assert sc.resolved(ours(), "swa_full_tokens_ratio") == 0.8


@pytest.mark.skipif(RELEASE.since("0.5.17"), reason="assignment raises, so nothing is lost")
@pytest.mark.parametrize("build", [ours, foreign])
def test_an_assignment_by_another_releases_name_is_translated(build):
    args = build()
    args.max_device_loras = 3
    assert sc.replace(args).max_loras_per_batch == 3
    assert sc.server_args(**sc.options_of(args)).max_loras_per_batch == 3
