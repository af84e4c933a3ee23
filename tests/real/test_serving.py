"""`serving_layers`, against the hook that each release's server calls."""

import warnings

import pytest
import torch

import sglang_compat as sc
from sglang_compat._model.families import hooks
from tests import emulation
from tests.draft_checks import made_up
from tests.models import saved, token_ids

pytestmark = [pytest.mark.target, pytest.mark.runs]
IDS = token_ids(1, 3)
DEEPSEEK = {
    "num_hidden_layers": 5, "first_k_dense_replace": 5, "num_attention_heads": 1, "num_key_value_heads": 1,
    "q_lora_rank": 32, "kv_lora_rank": 32, "qk_rope_head_dim": 16, "qk_nope_head_dim": 16, "v_head_dim": 16,
    "moe_layer_freq": 1, "rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64},
}  # fmt: skip


@pytest.fixture
def served(load, monkeypatch):
    """The states that a server captures with `ids` in the draft's config: no repair, no check."""

    def served(path, method, ids, **options):
        def as_a_server(model, *_):
            getattr(model, f"set_{method}_layers_to_capture")(list(ids))

        with monkeypatch.context() as patch:
            patch.setattr(hooks, "mark", as_a_server)
            emulation.without_checks(patch)
            with load(path, layers=range(len(ids)), **options) as target:
                return target.capture(IDS).aux

    return served


def trained(load, path, **options):
    """The closed target, its states, and the warnings of loading it."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with load(path, **options) as target:
            aux = target.capture(IDS).aux
    return target, aux, [str(w.message) for w in caught if w.category is sc.CompatWarning]


@pytest.mark.parametrize("architecture", ["Llama", "Qwen3", "Qwen3Moe"])
@pytest.mark.parametrize("method", ["eagle3", "dflash"])
def test_ascending_layers_are_served_as_they_are(load, served, architecture, method):
    from sglang.srt.models.registry import ModelRegistry

    path = saved(architecture)
    target, aux, warned = trained(load, path, method=method, layers=[0, 2, 5])
    assert warned == []
    model_class, _ = ModelRegistry.resolve_model_cls([f"{architecture}ForCausalLM"])
    if hasattr(model_class, f"set_{method}_layers_to_capture"):
        assert target.serving_layers == [0, 2, 5]
        assert torch.equal(served(path, method, target.serving_layers), aux)
    else:
        with pytest.raises(sc.UnsupportedError, match=f"cannot serve a {method} draft"):
            _ = target.serving_layers


def test_a_draft_is_exported_even_if_only_other_releases_can_serve_it(load):
    from transformers import Qwen3Config

    target, _, _ = trained(load, saved("Qwen3"), method="dspark", layers=[0, 2])
    config = Qwen3Config(rope_theta=5e5, dflash_config={"mask_token_id": 3})
    exported = target.draft_config(config)
    assert exported["dflash_config"] == {"mask_token_id": 3, "target_layer_ids": [0, 2]}
    assert exported["rope_theta"] == exported["rope_parameters"]["rope_theta"] == 5e5
    assert sc.check_draft(exported, release="1.0.1") == ()


def test_dspark_is_served_through_the_dflash_hook_where_a_release_has_it(load, served):
    target, aux, _ = trained(load, saved("Qwen3"), method="dspark", layers=[0, 2])
    if sc.get_release().since("0.5.16"):
        assert torch.equal(served(saved("Qwen3"), "dflash", target.serving_layers), aux)
    else:
        with pytest.raises(sc.UnsupportedError, match="cannot serve a dspark draft"):
            _ = target.serving_layers


def test_no_ids_serve_unsorted_layers(load, served):
    target, aux, (warning,) = trained(load, saved(), layers=[5, 1, 3])
    assert "layers=[1, 3, 5]" in warning
    assert not torch.allclose(served(saved(), "eagle3", [5, 1, 3]), aux, atol=0.1)
    with pytest.raises(sc.UnsupportedError, match="ascending order"):
        _ = target.serving_layers


def test_no_ids_serve_a_model_whose_hook_was_repaired(load, served):
    emulation.require("0.5.12")
    path = saved("Gemma3", sliding_window=16)
    target, aux, warned = trained(load, path)
    is_served_wrongly = not torch.allclose(served(path, "eagle3", target.layers), aux, atol=1e-4)
    assert is_served_wrongly == bool(warned) == sc.get_release().since("0.5.17")
    if is_served_wrongly:
        with pytest.raises(sc.UnsupportedError, match="not its layers' outputs"):
            _ = target.serving_layers


@pytest.mark.on("0.5.14", "newest")
def test_deepseek_adds_one_only_to_ids_that_start_with_one(load, served):
    path, triton = saved.__wrapped__("DeepseekV3", **DEEPSEEK), {"attention_backend": "triton"}
    target, aux, (warning,) = trained(load, path, layers=[2, 3], **triton)
    assert target.serving_layers == [3, 4]
    assert "[3, 4]" in warning
    exported = target.draft_config(made_up.EAGLE3)
    assert exported["eagle_config"] == {"eagle_aux_hidden_state_layer_ids": [3, 4]}
    assert (
        sc.check_draft(exported, {**made_up.TARGET, "architectures": ["DeepseekV3ForCausalLM"]})
        == ()
    )
    assert torch.equal(served(path, "eagle3", [3, 4], **triton), aux)
    assert not torch.allclose(served(path, "eagle3", [2, 3], **triton), aux, atol=0.1)
