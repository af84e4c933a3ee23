"""Without a dtype, a target runs in its checkpoint's."""

import json
from functools import partial

import huggingface_hub
import pytest
import safetensors.torch
import torch

import sglang_compat as sc
from sglang_compat._model import dtypes
from tests.models import distance, saved, token_ids

pytestmark = pytest.mark.target
QUANTISED = {"quantization_config": {"quant_method": "awq"}}


def write_checkpoint(folder, config, file="model.safetensors"):
    """Most of its values are bfloat16, and most of its tensors are not."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    weights = {"a": torch.ones(2), "b": torch.ones(2), "c": torch.ones(9).bfloat16()}
    safetensors.torch.save_file(weights, folder / file, {"format": "pt"})
    return str(folder)


def dtype_of(path, **options):
    return dtypes.with_checkpoints_dtype({"model_path": path, **options}, {}).get("dtype")


@pytest.mark.runs
def test_a_float32_checkpoint_keeps_its_precision(load):
    target, ids = load(dtype=None), token_ids(1, 5)
    assert distance(saved(), target.layers, target.capture(ids), ids) < 1e-4


@pytest.mark.runs
def test_a_checkpoint_that_only_sglang_can_read_is_not_narrowed(load, monkeypatch):
    monkeypatch.setattr(dtypes, "with_checkpoints_dtype", lambda options, env: dict(options))
    with pytest.raises(sc.UnsupportedError, match="float32 checkpoint in float16"):
        load(dtype=None)


@pytest.mark.parametrize(
    ("config", "options", "expected"),
    [
        ({"dtype": "float32"}, {}, "float32"),
        ({"torch_dtype": "float32"}, {"dtype": "auto"}, "float32"),
        ({"torch_dtype": "float32"}, {"dtype": "float16"}, "float16"),
        ({"dtype": "float16", "text_config": {"dtype": None}}, {}, "float16"),
        ({"thinker_config": {"text_config": {"torch_dtype": "float16"}}}, {}, "float16"),
        ({"dtype": "float16", "vision_config": {"dtype": "float32"}}, {}, "float16"),
        ({"dtype": "float16", "text_config": {"dtype": "float32"}}, {}, "bfloat16"),
        ({}, {}, "bfloat16"),
        ({"dtype": "float32"}, {"json_model_override_args": '{"dtype": "float16"}'}, "float16"),
        ({"dtype": "bfloat16", **QUANTISED}, {}, "bfloat16"),
        ({"dtype": "float32", **QUANTISED}, {}, "auto"),
    ],
)
def test_which_dtype_counts(tmp_path, config, options, expected):
    assert dtype_of(write_checkpoint(tmp_path, config), **options) == expected


def test_weights_that_cannot_be_inspected_lose_no_precision(tmp_path):
    assert dtype_of(write_checkpoint(tmp_path, {}, "pytorch_model.bin")) == "float32"


def test_a_hub_id_at_its_revision(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    for name in ("hf_hub_download", "snapshot_download"):
        offline = partial(getattr(huggingface_hub, name), local_files_only=True)
        monkeypatch.setattr(huggingface_hub, name, offline)
    snapshots = tmp_path / "models--team--model" / "snapshots"
    write_checkpoint(snapshots / ("a" * 40), {"dtype": "float32"})
    write_checkpoint(snapshots / ("b" * 40), {}, "model-00001-of-00002.safetensors")
    assert dtype_of("team/model", revision="a" * 40) == "float32"
    assert dtype_of("team/model", revision="b" * 40) == "bfloat16"
    assert dtype_of("team/absent") is None
