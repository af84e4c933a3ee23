"""What cannot be captured ends in an error that says why."""

import json

import pytest

import sglang_compat as sc
from sglang_compat._releases.capture_hooks import FIRST_WITH_A_HOOK
from tests import models
from tests.families import kernels
from tests.families.checkpoints import checkpoint, with_config


def refused_on(family, architecture, *releases):
    marks = [pytest.mark.shows(family, "refused"), pytest.mark.on(*releases)]
    return pytest.param(architecture, marks=marks)


@pytest.mark.parametrize(
    "architecture",
    [
        refused_on("Gemma 3", "Gemma3ForCausalLM", "0.5.9"),
        refused_on("Qwen3.5", "Qwen3_5ForConditionalGeneration", "0.5.9"),
        refused_on("Qwen3.5-MoE", "Qwen3_5MoeForConditionalGeneration", "0.5.9"),
        refused_on("Qwen3-VL", "Qwen3VLForConditionalGeneration", "0.5.9"),
        refused_on("LFM2", "Lfm2ForCausalLM", "0.5.9", "0.5.14"),
        refused_on("Inkling", "InklingForConditionalGeneration", "0.5.9", "0.5.14"),
        refused_on("Kimi K3", "KimiK3ForConditionalGeneration", "0.5.9", "0.5.14"),
    ],
)
def test_a_release_that_is_too_old_names_the_first_that_is_not(load, tmp_path, architecture):
    model_types = {
        "Gemma3": "gemma3_text", "Qwen3_5For": "qwen3_5", "Qwen3_5Moe": "qwen3_5_moe", "Qwen3VL": "qwen3_vl",
        "Lfm2": "lfm2", "Inkling": "inkling_mm_model", "KimiK3": "kimi_k3",
    }  # fmt: skip
    (model_type,) = (kind for start, kind in model_types.items() if architecture.startswith(start))
    config = {"architectures": [architecture], "model_type": model_type}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(
        sc.UnsupportedError, match=f"Use {FIRST_WITH_A_HOOK[architecture]} or later"
    ):
        load(tmp_path)


@pytest.mark.on("0.5.14", "newest")
@pytest.mark.parametrize(
    ("architecture", "model_type"),
    [
        ("BailingMoeV2ForCausalLM", "bailing_moe"),
        ("GlmMoeDsaForCausalLM", "glm_moe_dsa"),
        ("InklingForConditionalGeneration", "inkling_mm_model"),
        ("KimiK3ForConditionalGeneration", "kimi_k3"),
        ("LongcatFlashForCausalLM", "longcat_flash"),
        ("NotYetWrittenForCausalLM", "llama"),
    ],
)
def test_a_model_that_sglang_fails_on_gives_no_bare_traceback(
    load, tmp_path, architecture, model_type
):
    """Each is given a small Llama's config and weights."""
    names = {"architectures": [architecture], "model_type": model_type}
    small = {"n_routed_experts": 4, "moe_intermediate_size": 32, "num_layers": 4}
    path = with_config(models.saved(), tmp_path, lambda config: config.update(names, **small))
    with pytest.raises(sc.CompatError, match="SGLang"):
        load(path, layers=[1])


@pytest.mark.on("0.5.14", "newest")
def test_layer_types_that_sglang_cannot_build(load, tmp_path, monkeypatch):
    kernels.gated_delta(monkeypatch)
    uneven = {"layer_types": ["linear_attention", *["full_attention"] * 3]}
    path = with_config(checkpoint("Qwen3-Next"), tmp_path, lambda config: config.update(uneven))
    with pytest.raises(sc.UnsupportedError, match="no full_attention_interval"):
        load(path, layers=[1])
