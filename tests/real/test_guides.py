"""The examples of docs/train-a-draft.md, in their order."""

import json
from pathlib import Path

import pytest
import torch

import sglang_compat as sc
from tests import models
from tests.docs import blocks_of, run_example, with_options

LAYERS, WIDTH, VOCABULARY = [1, 3, 5], 576, 49152


class Draft(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = torch.nn.Linear(len(LAYERS) * WIDTH, 4)
        self.lm_head = torch.nn.Linear(4, VOCABULARY)

    def forward(self, states, next_ids):
        return self.lm_head(self.fc(states))


@pytest.mark.target
@pytest.mark.on("newest")
def test_the_guide_trains_on_what_transformers_computes_and_saves_its_layers(
    monkeypatch, tmp_path, local
):
    path, draft = local("HuggingFaceTB/SmolLM2-135M-Instruct"), Draft()
    untrained = draft.fc.weight.clone()
    guide = {
        "draft": draft,
        "optimizer": torch.optim.SGD(draft.parameters()),
        "config": {"architectures": ["LlamaForCausalLMEagle3"]},
    }
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sc, "load_target", with_options(sc.load_target, models.CPU))
    try:
        for code in blocks_of("train-a-draft.md"):
            run_example(code, path, guide)
    finally:
        if "target" in guide:
            guide["target"].close()

    assert not torch.equal(draft.fc.weight, untrained)
    saved = json.loads(Path("draft/config.json").read_text())
    assert saved["eagle_config"]["eagle_aux_hidden_state_layer_ids"] == LAYERS
    assert not guide["mask"].all()
    for row, is_real in enumerate(guide["is_real"]):
        tokens = guide["ids"][row, guide["mask"][row]]
        by_layer, _, logits = models.states(path, tokens)
        aux = torch.cat([by_layer[layer] for layer in LAYERS], dim=-1)
        assert_close(guide["states"][row, is_real], aux[:-1])
        assert_close(guide["wanted"][row, is_real], logits[1:])
        assert torch.equal(guide["next_ids"][row, is_real], tokens[1:])


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-3)
