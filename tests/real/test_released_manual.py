"""The examples of 0.2.0 that need SGLang, and no server."""

import re
from types import SimpleNamespace

import pytest
import torch

import sglang_compat as sc
from sglang_compat._cli import main
from tests import models
from tests.families.checkpoints import checkpoint
from tests.families.pictures import ROWS, batch_of, distance_with_images
from tests.promises.manual import MODEL, RELEASED, blocks, commands, for_a_cpu, run
from tests.real.test_programs import run as run_program
from tests.real.test_programs import torchrun

pytestmark = [pytest.mark.target, pytest.mark.on("0.5.9", "newest")]

SMALL = {**models.CPU, "max_total_tokens": 256, "mem_fraction_static": 0.4}
LAYERS, LENGTHS = [1, 3, 5], [9, 6]
IDS = models.token_ids(2, 9)
MASK = (torch.arange(9) < torch.tensor(LENGTHS)[:, None]).long()


@pytest.fixture
def example(monkeypatch, tmp_path):
    """Runs blocks in one namespace, and returns it."""
    monkeypatch.chdir(tmp_path)
    for_a_cpu(monkeypatch, sc, ("load_target", "server_args"), SMALL)
    names = {"sc": sc, "input_ids": IDS, "attention_mask": MASK, "loss_mask": MASK}
    yield lambda *code: SimpleNamespace(**run("\n".join(code), models.saved("Qwen3"), names))
    if "target" in names:
        names["target"].close()


@pytest.mark.parametrize("page", ["README.md", "target-models.md"])
def test_capturing(example, page):
    ran = example(blocks(page)[0])
    assert models.distance(models.saved("Qwen3"), ran.target.layers, ran.out, IDS, MASK) < 1e-4


def test_offline_training(example):
    ran = example(*blocks("migrate-trainer.md")[:3])
    assert ran.target.serving_layers == LAYERS
    for row, length in enumerate(LENGTHS):
        saved, tokens = torch.load(f"data_{row}.ckpt"), IDS[row, :length]
        states = saved["aux_hidden_state"], saved["hidden_state"]
        assert models.distance(models.saved("Qwen3"), LAYERS, states, tokens[None]) < 1e-4
        logits = models.states(models.saved("Qwen3"), tokens)[2]
        assert torch.allclose(ran.target_logits[row, ran.has_target[row]], logits[1:], atol=1e-4)


def test_reading_and_changing_server_args(example):
    ran = example(*blocks("api.md")[4:])
    assert (sc.resolved(ran.same, "max_loras_per_batch"), ran.same.port) == (4, 31000)


def test_symbols(example):
    ran = example(*blocks("symbols.md"))
    found = [ran.patch.__name__, ran.Bucket.__name__, ran.serialize.__name__]
    assert found == ["monkey_patch_torch_reductions", "FlattenedTensorBucket", "serialize"]


@pytest.mark.on("newest")
def test_images(load):
    path = checkpoint("Qwen3-VL")
    target, batch = load(path, layers=[0, 2, 3]), SimpleNamespace(**batch_of(path, ROWS))
    names = {"target": target, "processor": lambda **_: batch, "prompts": None, "images": None}
    (code,) = blocks("target-models.md", "py")
    assert distance_with_images(path, target.layers, run(code, path, names)["out"], ROWS) < 1e-4


VERIFY = commands(blocks("command-line.md", "sh")[0] + blocks("migrate-trainer.md", "sh")[1])


@pytest.mark.slow
@pytest.mark.on("newest")
@pytest.mark.parametrize("words", VERIFY, ids=range(len(VERIFY)))
def test_verify(words, capsys):
    """On a CPU, with two ranks in place of eight, and without Triton's attention."""
    path = models.saved("Qwen3", num_hidden_layers=20)
    swapped = {MODEL: path, "./model": path, "./large-model": path, "triton": "torch_native"}
    words = [swapped.get(word, word) for word in words[words.index("verify") :]]
    words += ["--device", "cpu", "--attention-backend", "torch_native"]
    if "--tp-size" in words:
        words[words.index("--tp-size") + 1] = "2"
        command = [*torchrun(2), "-m", "sglang_compat", *words]
        printed = run_program(*command, SGLANG_CPU_OMP_THREADS_BIND="0|1")
    else:
        assert main(words) == 0
        printed = capsys.readouterr().out
    assert ('"ok": true' if "--json" in words else "matches Transformers") in printed


@pytest.mark.slow
@pytest.mark.on("newest")
def test_the_demo():
    assert "Distance from Transformers" in run_program(RELEASED / "demo.py")


@pytest.mark.slow
@pytest.mark.on("newest")
def test_the_trainer_on_two_ranks():
    program = [RELEASED / "train_draft.py", "--model", models.saved(), "--tp", "2"]
    losses = re.findall(r"loss (\d+\.\d+)", run_program(*torchrun(2), *program))
    assert float(losses[-1]) < 0.8 * float(losses[0])
