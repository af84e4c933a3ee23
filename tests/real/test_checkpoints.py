"""A bad checkpoint is refused, with the name of the file or the weight."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import torch

import sglang_compat as sc
from sglang_compat._model.load_errors import local_folder
from sglang_compat._model.validation import missing_weights
from sglang_compat._model.validation.missing_weights import Marks
from tests import emulation
from tests.models import damaged, distance, reference, saved, token_ids
from tests.ranks import ON_A_FEW_RELEASES

pytestmark = [pytest.mark.target, pytest.mark.runs]
IDS = token_ids(2, 12)
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def without(pattern):
    def damage(weights):
        names = [name for name in weights if re.fullmatch(pattern, name)]
        assert names
        for name in names:
            del weights[name]

    return damage


@pytest.mark.parametrize(
    ("architecture", "absent", "named"),
    [
        ("Llama", "lm_head.weight", "lm_head.weight"),
        ("Llama", "model.embed_tokens.weight", "embed_tokens.weight"),
        ("Llama", "model.layers.7.mlp.down_proj.weight", "layers.7.mlp.down_proj.weight"),
        ("Llama", "model.norm.weight", "model.norm.weight"),
        ("Llama", "model.layers.2.input_layernorm.weight", "layers.2.input_layernorm.weight"),
        ("Llama", "model.layers.5.self_attn.v_proj.weight", "layers.5.self_attn.qkv_proj.weight"),
        ("Llama", "model.layers.5.self_attn.q_proj.weight", "layers.5.self_attn.qkv_proj.weight"),
        ("Llama", ".*up_proj.weight", "layers.0.mlp.gate_up_proj.weight"),
        ("Qwen2", "model.layers.1.self_attn.k_proj.bias", "layers.1.self_attn.qkv_proj.bias"),
        ("Qwen3", ".*q_norm.weight", "layers.0.self_attn.q_norm.weight"),
        ("Qwen3Moe", r".*\.3\.mlp.experts.2.up_proj.weight", "layers.3.mlp.experts.w13_weight"),
        ("Qwen3Moe", r".*experts.3.down_proj.weight", "layers.0.mlp.experts.w2_weight"),
        ("Qwen3Moe", r".*experts.*up_proj.weight", "layers.0.mlp.experts.w13_weight"),
        ("Qwen3Moe", r".*experts.*gate_proj.weight", "layers.0.mlp.experts.w13_weight"),
        ("Glm4Moe", r".*\.4\.mlp.gate.e_score.*", "layers.4.mlp.gate.e_score_correction_bias"),
    ],
)
def test_a_missing_weight(load, tmp_path, architecture, absent, named):
    if architecture == "Glm4Moe":
        emulation.require_glm_4()
    path = damaged(saved(architecture), tmp_path, without(absent))
    with pytest.raises(sc.UnsupportedError, match=f"no values for .*{named}"):
        load(path)


@pytest.mark.parametrize("architecture", ["Llama", "Qwen3", "Qwen3Moe"])
def test_a_tied_checkpoint_may_have_only_the_head(load, tmp_path, architecture):
    def as_head(weights):
        weights["lm_head.weight"] = weights.pop("model.embed_tokens.weight")

    path, ids = saved(architecture, tie_word_embeddings=True), token_ids(1, 5)
    target = load(damaged(path, tmp_path, as_head))
    assert distance(path, target.layers, target.capture(ids, logits=True), ids) < 1e-4


def test_sglangs_model_class_is_left_as_it_was(load, tmp_path):
    from sglang.srt.models.llama import LlamaForCausalLM

    original = LlamaForCausalLM.load_weights
    with pytest.raises(sc.UnsupportedError, match="no values for 1 weight"):
        load(damaged(saved(), tmp_path, without("lm_head.weight")))
    assert LlamaForCausalLM.load_weights is original


def test_a_model_whose_states_are_not_numbers(load, tmp_path):
    path = damaged(saved(), tmp_path, lambda w: w["model.norm.weight"].fill_(torch.nan))
    with pytest.raises(sc.UnsupportedError, match="states are NaN"):
        load(path)


def test_a_weight_of_another_shape(load, tmp_path):
    name = "model.layers.2.post_attention_layernorm.weight"
    path = damaged(saved(), tmp_path, lambda weights: weights.update({name: torch.ones(3)}))
    with pytest.raises(sc.CompatError, match=rf"{name} of the shape \[3\]"):
        load(path)


@pytest.mark.parametrize(
    ("override", "named"),
    [({"intermediate_size": 64}, "mlp"), ({"num_key_value_heads": 1}, "_proj"), ({"num_key_value_heads": 4}, "_proj")],
)  # fmt: skip
def test_a_config_of_another_size(load, override, named):
    with pytest.raises(sc.CompatError, match=f"{named}.* belongs to these weights"):
        load(json_model_override_args=override)


def test_quantised_weights_without_their_config(load, tmp_path):
    name = "model.layers.2.mlp.up_proj.weight"
    path = damaged(saved(), tmp_path, lambda w: w.update({name: w[name].to(torch.float8_e4m3fn)}))
    with pytest.raises(sc.CompatError, match="no quantization_config"):
        load(path)


def test_a_stray_file_is_refused_unless_it_is_a_copy(load, tmp_path):
    path = damaged(saved(), tmp_path, lambda weights: weights["model.norm.weight"].mul_(2))
    shutil.copy(Path(path, "model.safetensors"), Path(path, "backup.safetensors"))
    load(path).close()
    shutil.copy(Path(saved(), "model.safetensors"), Path(path, "backup.safetensors"))
    with pytest.raises(sc.CompatError, match=r"model\.norm\.weight twice"):
        load(path)


@pytest.mark.parametrize("architecture", ["Llama", "Qwen3", "Qwen3Moe"])
def test_a_head_of_its_own_beside_a_tied_config_is_used_or_refused(load, architecture):
    path = saved(architecture)
    try:
        target = load(path, json_model_override_args={"tie_word_embeddings": True})
        outcome = distance(path, target.layers, target.capture(IDS, logits=True), IDS) < 1e-4
    except sc.ConflictError as error:
        outcome = "would ignore the checkpoint's lm_head" in str(error)
    assert outcome


def test_experts_that_sglang_pads_are_whole(load, monkeypatch):
    from sglang.srt.layers.quantization.unquant import UnquantizedFusedMoEMethod as Method
    from sglang.srt.models.qwen3_moe import Qwen3MoeForCausalLM

    # As for MXFP4: the stacks are made larger, and only their corners are loaded.
    def create_weights(method, layer, *args, original=Method.create_weights, **kwargs):
        original(method, layer, *args, **kwargs)
        layer.padded = Scale((4, 64, 64), name="w13_weight")
        layer.padded.w2_weight = torch.nn.Parameter(torch.zeros(4, 64, 64), False)
        layer.register_forward_hook(lambda layer, _, output: layer.padded(output))

    def load_weights(model, weights, original=Qwen3MoeForCausalLM.load_weights):
        original(model, weights)
        for name, parameter in model.named_parameters():
            if ".padded." in name:
                parameter.data[:, :32, :24] = 1

    monkeypatch.setattr(Method, "create_weights", create_weights)
    monkeypatch.setattr(Qwen3MoeForCausalLM, "load_weights", load_weights)
    path = saved("Qwen3Moe")
    assert distance(path, [1, 3, 4], load(path).capture(IDS), IDS) < 1e-4


def with_extra_module(monkeypatch, make, is_used):
    from sglang.srt.models.llama import LlamaMLP

    def extended(mlp, *args, original=LlamaMLP.__init__, **kwargs):
        original(mlp, *args, **kwargs)
        mlp.extra_norm = make()
        if is_used:
            mlp.register_forward_hook(lambda mlp, _, output: mlp.extra_norm(output))

    monkeypatch.setattr(LlamaMLP, "__init__", extended)


class Scale(torch.nn.Module):
    def __init__(self, shape=(1,), dtype=torch.float32, name="weight", quant_method=None):
        super().__init__()
        self.name, self.quant_method = name, quant_method
        self.register_parameter(name, torch.nn.Parameter(torch.ones(shape).to(dtype), False))

    def forward(self, states):
        return states * getattr(self, self.name).float().mean()


class QuantisesWhileLoading:
    def process_weights_after_loading(self, module):
        pass


@pytest.mark.parametrize(
    ("make", "is_used"),
    [
        pytest.param(lambda: torch.nn.Linear(2, 2), False, id="never used"),
        pytest.param(lambda: Scale((2, 0)), False, id="empty", marks=ON_A_FEW_RELEASES),
        pytest.param(lambda: Scale((2, 2), torch.bool), True, id="a mask", marks=ON_A_FEW_RELEASES),
        pytest.param(Scale, True, id="a constant that Transformers does not have"),
        pytest.param(lambda: Scale((2, 2), name="weight_scale", quant_method=QuantisesWhileLoading()), True, id="made by quantisation"),
        pytest.param(lambda: Scale((2, 2), name="input_scale"), True, id="an activation scale", marks=ON_A_FEW_RELEASES),
    ],
)  # fmt: skip
def test_a_parameter_that_a_checkpoint_need_not_have(load, monkeypatch, make, is_used):
    with_extra_module(monkeypatch, make, is_used)
    assert distance(saved(), [1, 3, 4], load().capture(IDS), IDS) < 1e-4


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint8, torch.int8, torch.float8_e4m3fn])
@pytest.mark.parametrize("shape", [(16, 16), (2, 5, 3)])
def test_a_missing_quantised_weight(load, monkeypatch, dtype, shape):
    with_extra_module(monkeypatch, lambda: Scale(shape, dtype), is_used=True)
    with pytest.raises(sc.UnsupportedError, match=r"layers\.0\.mlp\.extra_norm\.weight"):
        load()


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: os.truncate(file, file.stat().st_size - 100), "is damaged or incomplete"),
        (lambda file: os.truncate(file, 0), "is damaged or incomplete"),
        (lambda file: file.write_text(LFS_POINTER), "is a Git LFS pointer.*git lfs pull"),
        (lambda file: file.unlink() or file.symlink_to("gone"), "cannot be read"),
    ],
)
def test_a_damaged_file(load, tmp_path, name, damage, message):
    folder = Path(shutil.copytree(saved(), tmp_path / "model"))
    if name.endswith(".bin"):
        (folder / "model.safetensors").unlink()
        torch.save(reference(saved()).state_dict(), folder / name)
    damage(folder / name)
    with pytest.raises(sc.CompatError, match=f"{name} {message}"):
        load(folder)


def test_a_missing_shard(load, tmp_path):
    reference(saved()).save_pretrained(tmp_path, max_shard_size="400KB")
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    shard = index["weight_map"]["model.layers.4.mlp.up_proj.weight"]
    (tmp_path / shard).unlink()
    with pytest.raises(sc.CompatError, match=f"{shard} is in the index .* is missing"):
        load(tmp_path)


def test_a_broken_index_is_named(load, tmp_path):
    reference(saved()).save_pretrained(tmp_path, max_shard_size="400KB")
    (tmp_path / "model.safetensors.index.json").write_text("{}")
    with pytest.raises(sc.CompatError, match=r"index\.json is damaged"):
        load(tmp_path)


def test_torchs_oldest_format_is_not_blamed_for_a_missing_weight(load, tmp_path):
    shutil.copy(Path(saved(), "config.json"), tmp_path)
    weights = {"model.norm.weight": reference(saved()).model.norm.weight.data}
    torch.save(weights, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    with pytest.raises(sc.CompatError) as caught:
        load(tmp_path)
    assert "damaged" not in str(caught.value)


def test_an_index_without_any_of_its_shards(load, tmp_path):
    shutil.copy(Path(saved(), "config.json"), tmp_path)
    index = {"weight_map": {"weight": "first.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(sc.CompatError, match=r"Check the path.*its files: .*weights"):
        load(tmp_path)


def test_the_files_of_a_hub_model_are_looked_up_in_its_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    revision = "a" * 40
    snapshot = tmp_path / "models--team--model" / "snapshots" / revision
    snapshot.mkdir(parents=True)
    (snapshot / "config.json").write_text("{}")
    assert local_folder("team/model", revision) == snapshot
    assert local_folder("team/other", revision) is None


@pytest.mark.parametrize("replacement", [None, torch.zeros(2, 8), torch.zeros(4, 4).half()])
def test_a_parameter_that_loading_replaced_is_not_missing(replacement):
    parameter = torch.zeros(4, 4)
    marks = Marks(parameter)
    marks.place(parameter)
    marks.read(replacement)
    assert not marks.unwritten.any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn])
def test_a_mark_in_a_float_weight_is_nan(dtype):
    parameter = torch.zeros(4, 4).to(dtype)
    Marks(parameter).place(parameter)
    assert parameter.float().isnan().any(1).all()


def test_half_of_a_weight_of_bytes_is_missing():
    parameter = torch.zeros(16, 16, dtype=torch.uint8)
    marks = Marks(parameter)
    marks.place(parameter)
    parameter[:8] = 3
    marks.read(parameter)
    assert marks.unwritten.any()


def test_loaded_data_that_equals_a_short_mark_is_not_missing():
    parameter = torch.zeros(5, dtype=torch.int8)
    marks = Marks(parameter)
    marks.place(parameter)
    parameter[1:] = 3
    marks.read(parameter)
    assert not marks.unwritten.any()


@ON_A_FEW_RELEASES
def test_a_quantised_module_still_needs_its_weight(load, monkeypatch):
    method = QuantisesWhileLoading()
    with_extra_module(monkeypatch, lambda: Scale((2, 2), quant_method=method), is_used=True)
    with pytest.raises(sc.UnsupportedError, match=r"no values .*extra_norm\.weight"):
        load()


@ON_A_FEW_RELEASES
def test_a_constant_that_transformers_cannot_confirm_warns(load, monkeypatch):
    with_extra_module(monkeypatch, Scale, is_used=True)
    monkeypatch.setattr(missing_weights, "_without_weights", lambda config: None)
    with pytest.warns(sc.CompatWarning, match="no mlp.extra_norm.weight in any layer"):
        load()


@ON_A_FEW_RELEASES
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tied_config_may_have_a_copy_of_the_embedding(load, tmp_path, dtype):
    def copy_embedding(weights):
        weights["lm_head.weight"] = weights["model.embed_tokens.weight"].to(dtype, copy=True)

    path = saved(tie_word_embeddings=True)
    target = load(damaged(path, tmp_path, copy_embedding))
    assert distance(path, target.layers, target.capture(IDS, logits=True), IDS) < 1e-4


@ON_A_FEW_RELEASES
def test_running_out_of_memory_is_not_blamed_on_a_weight(load, monkeypatch):
    from sglang.srt.models.llama import LlamaForCausalLM

    def load_weights(model, weights):
        next(weights)
        raise torch.OutOfMemoryError("no room")

    monkeypatch.setattr(LlamaForCausalLM, "load_weights", load_weights)
    with pytest.raises(torch.OutOfMemoryError):
        load()
