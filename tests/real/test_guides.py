"""The offline part of docs/migrate-trainer.md. The rest needs a server: see tests/servers."""

import pytest
import torch

import sglang_compat as sc
from matrix.paths import ROOT
from tests import models
from tests.docs import run_example, trainer_guide, with_options

LAYERS, LENGTHS = [1, 3, 5], [9, 6]


@pytest.mark.target
@pytest.mark.on("newest")
def test_offline_training_shifts_what_transformers_computes_and_exports_its_layers(monkeypatch):
    path, ids = models.saved("Qwen3"), models.token_ids(2, 9)
    mask = (torch.arange(9) < torch.tensor(LENGTHS)[:, None]).long()
    config = {"architectures": ["LlamaForCausalLMEagle3"]}
    guide = {"input_ids": ids, "attention_mask": mask, "config": config}
    monkeypatch.setattr(sc, "load_target", with_options(sc.load_target, models.CPU))
    offline, _ = trainer_guide(ROOT)
    try:
        for code in offline:
            run_example(code, path, guide)
    finally:
        if "target" in guide:
            guide["target"].close()

    assert guide["exported"]["eagle_config"]["eagle_aux_hidden_state_layer_ids"] == LAYERS
    for row, length in enumerate(LENGTHS):
        tokens = ids[row, :length]
        by_layer, _, logits = models.states(path, tokens)
        aux = torch.cat([by_layer[layer] for layer in LAYERS], dim=-1)
        has_target = guide["has_target"][row]
        assert_close(guide["draft_states"][row, has_target], aux[:-1])
        assert_close(guide["draft_input_ids"][row, has_target], tokens[1:])
        assert_close(guide["target_logits"][row, has_target], logits[1:])


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)
