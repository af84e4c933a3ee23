"""The online part of docs/migrate-trainer.md."""

import pytest
import torch

import sglang_compat as sc
from matrix.paths import ROOT
from tests import models
from tests.docs import run_example, trainer_guide, with_options
from tests.servers.setup import OPTIONS

pytestmark = [pytest.mark.server, pytest.mark.capture, pytest.mark.slow, pytest.mark.on("newest")]

LAYERS = [1, 3, 5]


def test_online_training_gets_what_transformers_computes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, ids = models.saved("Qwen3"), models.token_ids(2, 32)
    mask = (torch.arange(32) < torch.tensor([[32], [20]])).long()
    guide = {"input_ids": ids, "attention_mask": mask}
    # As SpecForge starts it, with a context that is 7 above its longest prompt.
    options = {**OPTIONS, "written_for": "0.5.14", "context_length": 32 + 7}
    options |= {"chunked_prefill_size": -1, "disable_radix_cache": True, "mem_fraction_static": 0.4}
    monkeypatch.setattr(sc, "launch_target", with_options(sc.launch_target, options))
    _, online = trainer_guide(ROOT)
    for code in online:
        run_example(code, path, guide)

    assert models.distance(path, LAYERS, guide["out"], ids, mask) < 1e-4
    stored = guide["sample"].tensors
    assert torch.equal(stored["input_ids"], ids[1:, :20])
    states = (stored["aux"], stored["last_hidden"])
    assert models.distance(path, LAYERS, states, ids[1:, :20]) < 1e-4
