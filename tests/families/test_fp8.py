"""A checkpoint with block-wise FP8 weights, on SGLang's Triton kernels."""

import pytest
import torch

import sglang_compat as sc
from sglang_compat._serving.layer.weights import LoadedWeights
from tests import models
from tests.families import kernels
from tests.fp8 import fp8_copy, quantise

pytestmark = pytest.mark.on("0.5.14", "newest")
LAYERS, IDS = [0, 1], models.token_ids(2, 6)
SHAPE = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 128, "num_hidden_layers": 2}


@pytest.fixture
def path(monkeypatch):
    kernels.block_fp8(monkeypatch)
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1}
    return models.saved("Qwen3", initializer_range=0.05, **heads, **SHAPE)


@pytest.mark.shows("Qwen3", "FP8")
def test_the_states_are_those_of_the_rounded_weights(load, path, tmp_path):
    rounded = models.damaged(path, tmp_path / "rounded", lambda w: quantise(w, keep_values=True))
    target = load(fp8_copy(path, tmp_path), layers=LAYERS, dtype="float16")
    attention = models.runner_of(target).model.model.layers[0].self_attn
    assert attention.qkv_proj.weight.dtype == torch.float8_e4m3fn
    out = target.capture(IDS, logits=True)
    for row, ids in enumerate(IDS):
        by_layer, last_hidden, logits = models.states(rounded, ids)
        for output, expected in zip(
            out, (torch.cat(by_layer, -1), last_hidden, logits), strict=True
        ):
            # The activations are rounded to FP8 too.
            assert (output[row] - expected).norm() / expected.norm() < 0.1


def test_the_loader_alone_tells_that_a_wide_weight_would_be_rounded(load, path, tmp_path):
    target = load(fp8_copy(path, tmp_path), layers=LAYERS, dtype="float16")
    loaded = LoadedWeights(models.runner_of(target))
    quantised = loaded.checkpoint.weights
    assert loaded.ask_loader(quantised, gather=lambda own: [own]) == []
    name = "model.layers.0.mlp.up_proj.weight"
    with pytest.raises(sc.CompatError, match="holds it as float8_e4m3fn"):
        loaded.ask_loader({name: quantised[name]._replace(dtype="bfloat16")}, lambda own: [own])


@pytest.mark.parametrize("absent", ["weight", "weight_scale_inv"])
def test_a_missing_part_is_found(load, path, tmp_path, absent):
    def damage(weights):
        quantise(weights)
        del weights[f"model.layers.1.mlp.down_proj.{absent}"]

    with pytest.raises(sc.UnsupportedError, match=rf"no values .*1\.mlp\.down_proj\.{absent}"):
        load(fp8_copy(path, tmp_path, damage), layers=LAYERS, dtype="float16")
