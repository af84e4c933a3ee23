"""docs/capture.md."""

import json
import re
import shlex
import shutil

import pytest
import torch

import sglang_compat as sc
from matrix.paths import ROOT
from sglang_compat._cli import main
from tests import chats, models
from tests.docs import blocks_of, run_example, with_options
from tests.servers.setup import OPTIONS, as_flags

pytestmark = [pytest.mark.server, pytest.mark.capture, pytest.mark.slow, pytest.mark.on("newest")]

LAYERS = [1, 3, 5]


def test_a_stored_data_set_has_what_transformers_computes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = str(shutil.copytree(models.saved(vocab_size=chats.VOCABULARY), tmp_path / "model"))
    chats.tokenizer().save_pretrained(path)
    rows = [{"messages": chats.chat("Hi", answer)} for answer in ("Hello", "Good morning")]
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (command,) = re.findall(r"^sglang-compat (.*)", (ROOT / "docs/capture.md").read_text(), re.M)
    words = shlex.split(command.replace("Qwen/Qwen3-8B", path))
    assert main([*words, "--", *map(str, as_flags(OPTIONS))]) == 0

    guide = {}
    run_example(blocks_of("capture.md")[0], path, guide)
    batch = guide["batch"]
    states, mask = (batch["aux"], batch["last_hidden"]), batch["attention_mask"].bool()
    assert len(mask) == len(rows)
    assert models.distance(path, LAYERS, states, batch["input_ids"], mask) < 1e-4


def test_online_training_gets_what_transformers_computes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, ids = models.saved("Qwen3"), models.token_ids(2, 32)
    mask = (torch.arange(32) < torch.tensor([[32], [20]])).long()
    guide = {"sc": sc, "input_ids": ids, "attention_mask": mask}
    # As SpecForge starts it, with a context that is 7 above its longest prompt.
    options = {**OPTIONS, "written_for": "0.5.14", "context_length": 32 + 7}
    options |= {"chunked_prefill_size": -1, "disable_radix_cache": True, "mem_fraction_static": 0.4}
    monkeypatch.setattr(sc, "launch_target", with_options(sc.launch_target, options))
    _, online = blocks_of("capture.md")
    run_example(online, path, guide)

    assert models.distance(path, LAYERS, guide["out"], ids, mask) < 1e-4
    stored = guide["sample"].tensors
    assert torch.equal(stored["input_ids"], ids[1:, :20])
    states = (stored["aux"], stored["last_hidden"])
    assert models.distance(path, LAYERS, states, ids[1:, :20]) < 1e-4
