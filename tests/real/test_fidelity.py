"""Models that SGLang would silently get wrong are repaired or refused."""

import json
import re

import pytest
import torch

import sglang_compat as sc
from tests import emulation
from tests.models import distance, saved, states, token_ids, with_rope
from tests.ranks import ON_A_FEW_RELEASES

pytestmark = [pytest.mark.target, pytest.mark.runs]
IDS = token_ids(2, 12)
DYNAMIC = {"rope_type": "dynamic", "factor": 2.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}


def configured(architecture, **changes):
    return saved.__wrapped__(architecture, **changes)  # the cache takes no dicts


@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("Mistral", {"sliding_window": None}),
        ("Phi3", {}),
        ("Qwen3", {"rope_scaling": YARN}),
        ("Llama", {"rope_scaling": DYNAMIC}),
        ("Llama", {"rope_scaling": {**YARN, "attention_factor": 1.5}}),
        ("Llama", {"rope_scaling": {**YARN, "mscale": 1.0, "mscale_all_dim": 1.0}}),
        ("Qwen3Moe", {"tie_word_embeddings": True}),
    ],
)
def test_these_match_transformers(load, architecture, changes):
    path = configured(architecture, **changes)
    assert distance(path, [5, 0], load(path, layers=[5, 0]).capture(IDS, logits=True), IDS) < 1e-4


@pytest.mark.parametrize(
    ("architecture", "changes", "cause"),
    [
        ("Llama", {"mlp_bias": True}, "mlp_bias"),
        ("Qwen3Moe", {"hidden_act": "gelu"}, "hidden_act='gelu'"),
        ("Qwen3Moe", {"mlp_only_layers": [1]}, "model.layers.1.mlp"),
    ],
)  # fmt: skip
def test_these_match_transformers_or_are_refused(load, architecture, changes, cause):
    path = configured(architecture, **changes)
    try:
        outcome = distance(path, [1, 3, 4], load(path).capture(IDS, logits=True), IDS) < 1e-4
    except sc.UnsupportedError as error:
        outcome = cause in str(error)
    assert outcome


@pytest.mark.parametrize("architecture", ["Llama", "Qwen3", "Qwen3Moe"])
@pytest.mark.parametrize("override", [{"rope_scaling": YARN}, {"rope_theta": 100.0}])
def test_a_rope_override_means_what_it_would_in_the_config(load, tmp_path, architecture, override):
    plain = with_rope(tmp_path / "plain", architecture, rope_theta=5e6)
    edited = with_rope(tmp_path / "edited", architecture, **{"rope_theta": 5e6, **override})
    target = load(plain, json_model_override_args=override)
    assert distance(edited, target.layers, target.capture(IDS), IDS) < 1e-4


@pytest.mark.parametrize("scaling", [None, YARN])
def test_a_rope_that_transformers_5_saved_is_read_on_every_release(load, tmp_path, scaling):
    parameters = {"rope_type": "default", **(scaling or {}), "rope_theta": 50.0}
    target = load(with_rope(tmp_path / "saved", rope_parameters=parameters))
    meant = with_rope(tmp_path / "meant", rope_theta=50.0, rope_scaling=scaling)
    assert distance(meant, target.layers, target.capture(IDS), IDS) < 1e-4


def test_gemma_3_matches_also_where_its_hook_loses_the_residual(load):
    emulation.require("0.5.12")
    path = saved("Gemma3", sliding_window=4)
    target = load(path)
    ids = IDS if sc.get_release().since("0.5.13") else IDS[:, :4]
    assert distance(path, target.layers, target.capture(ids, logits=True), ids) < 1e-4
    if ids is not IDS:
        with pytest.raises(sc.UnsupportedError, match="sliding window of 4"):
            target.capture(IDS)


@pytest.mark.on("0.5.14", "newest")
def test_gemma_3_scores_with_its_untied_head(load):
    path = saved("Gemma3", sliding_window=16, tie_word_embeddings=False)
    target = load(path)
    assert distance(path, target.layers, target.capture(IDS, logits=True), IDS) < 1e-4


@ON_A_FEW_RELEASES
def test_longrope_is_refused_beyond_its_threshold(load):
    factors = {"short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
    rope = {"type": "longrope", **factors}
    path = configured("Phi3", rope_scaling=rope, original_max_position_embeddings=8)
    target = load(path)
    assert distance(path, target.layers, target.capture(IDS[:, :8]), IDS[:, :8]) < 1e-4
    with pytest.raises(sc.UnsupportedError, match=r"9 tokens.*LongRoPE threshold of 8"):
        target.capture(IDS[:, :9])


@pytest.mark.on("newest")
def test_ministral_3_is_refused_beyond_a_scaling_step_that_sglang_misreads(load):
    step = {"original_max_position_embeddings": 8}
    rope = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 32.0, "llama_4_scaling_beta": 0.1}
    path = configured("Ministral3", rope_parameters={**rope, **step})
    with load(path) as target:
        assert distance(path, target.layers, target.capture(IDS[:, :8]), IDS[:, :8]) < 1e-4
        with pytest.raises(sc.UnsupportedError, match=re.escape(json.dumps(step))):
            target.capture(IDS[:, :9])
    target = load(path, json_model_override_args=step)
    assert distance(path, target.layers, target.capture(IDS), IDS) < 1e-4


def test_a_dynamic_rope_bounds_the_length_until_it_is_made_fixed(load):
    path = configured("Llama", rope_scaling=DYNAMIC, max_position_embeddings=16)
    ids = token_ids(1, 17)
    with (
        load(path) as target,
        pytest.raises(sc.UnsupportedError, match="threshold of 16") as refused,
    ):
        target.capture(ids)

    (override,) = re.findall(r"json_model_override_args='(.+)'", str(refused.value))
    target = load(path, json_model_override_args=override)
    # At its greatest length, Transformers scales every position as SGLang always does.
    whole = token_ids(1, 32)
    captured = target.capture(whole[:, :17]).last_hidden[0]
    torch.testing.assert_close(captured, states(path, whole[0])[1][:17], rtol=0, atol=1e-4)


def test_a_sliding_window_that_sglang_ignores_bounds_the_length(load):
    path = saved("Mistral", sliding_window=5)
    with load(path) as target:
        assert distance(path, target.layers, target.capture(IDS[:, :5]), IDS[:, :5]) < 1e-4
        with pytest.raises(sc.UnsupportedError, match=r"6 tokens.*sliding window of 5"):
            target.capture(IDS[:, :6])
    target = load(path, json_model_override_args='{"sliding_window": null}')
    unbounded = saved("Mistral", sliding_window=None)
    assert distance(unbounded, target.layers, target.capture(IDS), IDS) < 1e-4


@pytest.mark.parametrize("architecture", ["Llama", "Qwen3", "Qwen3Moe"])
def test_a_hook_that_captures_other_layers_is_refused(load, monkeypatch, architecture):
    from sglang_compat._model.families import hooks

    def one_early(model, hook, ids, mark=hooks.mark):
        return mark(model, hook, [layer - 1 for layer in ids])

    monkeypatch.setattr(hooks, "mark", one_early)
    with pytest.raises(sc.UnsupportedError, match="layer 2 is not its output"):
        load(saved(architecture), layers=[5, 2])


def test_a_model_that_sglang_builds_with_another_rotary_base_is_refused(load, monkeypatch):
    from sglang.srt.models import llama

    original = llama.get_rope
    monkeypatch.setattr(llama, "get_rope", lambda *a, **k: original(*a, **{**k, "base": 500}))
    with pytest.raises(sc.UnsupportedError, match="rope_theta=10000"):
        load()


def test_a_hook_that_captures_the_wrong_width_is_refused(load, monkeypatch):
    from sglang.srt.models.llama import LlamaForCausalLM

    hook = LlamaForCausalLM.set_eagle3_layers_to_capture
    monkeypatch.setattr(LlamaForCausalLM, hook.__name__, lambda model, ids: hook(model, ids[1:]))
    with pytest.raises(sc.UnsupportedError, match="128 values per token, not 3 layers of 64"):
        load()
