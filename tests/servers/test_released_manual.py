"""The examples of 0.2.0 that start a server."""

import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import transformers

import sglang_compat as sc
from tests import models
from tests.promises.manual import MODEL, RELEASED, blocks, commands, for_a_cpu, run
from tests.promises.released import rollout
from tests.servers.setup import OPTIONS, as_flags, free_port, running

pytestmark = [pytest.mark.server, pytest.mark.slow, pytest.mark.on("newest")]

LAYERS = [1, 3, 5]
IDS = models.token_ids(2, 9)
MASK = (torch.arange(9) < torch.tensor([[9], [6]])).long()


@pytest.fixture
def example(monkeypatch, tmp_path):
    """Runs blocks in one namespace, and returns it."""
    monkeypatch.chdir(tmp_path)
    for_a_cpu(monkeypatch, sc, ("launch", "launch_target", "server_args"), OPTIONS)
    names = {"sc": sc, "torch": torch, "input_ids": IDS, "attention_mask": MASK}

    def run_blocks(*code, **given):
        names.update(given)
        return SimpleNamespace(**run("\n".join(code), models.saved("Qwen3"), names))

    yield run_blocks
    if "server" in names:
        names["server"].close()


@pytest.mark.updates
@pytest.mark.parametrize(("page", "index"), [("README.md", 1), ("servers.md", 0)])
def test_updating_one_weight(example, page, index):
    code = blocks(page)[index]
    assert 'assert server.weight_version() == "7"' in code
    example(code, norm_weight=torch.ones(models.HIDDEN))


@pytest.mark.updates
@pytest.mark.on("0.5.14", "newest")
def test_the_rl_guide(example):
    policy = transformers.Qwen3ForCausalLM.from_pretrained(models.saved("Qwen3"))
    old_tokens = rollout.expected_tokens(policy.requires_grad_(False))
    torch.manual_seed(0)
    rollout.train_step(policy)
    ran = example(*blocks("migrate-rl.md"), policy=policy)
    assert ran.reply["output_ids"][-1] != old_tokens[0]  # or the guide's own check could not fail
    assert ran.from_user == {"cuda_graph_max_bs": 8, "max_loras_per_batch": 2}
    assert (ran.loras, ran.all_options["port"]) == (4, 31000)


@pytest.mark.capture
@pytest.mark.parametrize("page", ["capture-server.md", "migrate-trainer.md"])
def test_capturing_and_storing(example, page):
    ran, path = example(blocks(page)[-1]), models.saved("Qwen3")
    layers, stored = ran.sample.metadata["layers"], ran.sample.tensors
    assert models.distance(path, layers, ran.out, IDS, MASK) < 1e-4
    states = stored["aux"], stored["last_hidden"]
    assert models.distance(path, layers, states, stored["input_ids"]) < 1e-4


@pytest.mark.capture
def test_the_launcher_with_mooncake_and_a_trainer_that_connects(mooncake, tmp_path):
    sizes = {"MOONCAKE_GLOBAL_SEGMENT_SIZE": str(32 << 20), "MOONCAKE_LOCAL_BUFFER_SIZE": "1048576"}
    os.environ.update({**mooncake[1], **sizes})
    path, port = models.saved("Qwen3"), free_port()
    ((_, *words),) = commands(blocks("migrate-trainer.md", "sh")[0].replace(MODEL, path))
    with running([*words, *as_flags({**OPTIONS, "port": port})], port, tmp_path / "log"):
        server = sc.connect(f"http://127.0.0.1:{port}")
        assert server.serving_layers == LAYERS
        server.store(["first", "second"], IDS, MASK, store_id="run")
        with pytest.raises(sc.ServerError, match="exists"):
            server.store(["first", "second"], IDS, MASK, store_id="run")
        printed = output_of("train_draft.py", "--model", path, "--server", server.url)
    losses = re.findall(r"loss (\d+\.\d+)", printed)
    assert float(losses[-1]) < 0.8 * float(losses[0])


@pytest.mark.updates
@pytest.mark.on("0.5.14", "newest")
def test_the_rollout_loop():
    flags = as_flags({**OPTIONS, "model_path": models.saved()}, "--sglang-")
    assert output_of("rollout.py", *flags).count("as in Transformers") == 4


def output_of(program, *arguments):
    command = [sys.executable, RELEASED / program, *arguments]
    return subprocess.check_output(command, text=True, timeout=900)
