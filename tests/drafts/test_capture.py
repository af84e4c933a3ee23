"""Capture from an engine in this process, while it decodes with a draft."""

import pytest
import torch

import sglang_compat as sc
from tests import models
from tests.drafts import serving, toys
from tests.servers.capturing import check_answers, distance_of

pytestmark = [
    pytest.mark.capture,
    pytest.mark.skipif(not sc.get_release().since("0.5.8"), reason="it does not capture"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("samples")


@pytest.fixture(scope="module")
def server(folder):
    options = serving.options(toys.target(), toys.eagle3(), context_length=64)
    engine = sc.target_engine(sink=folder, allow_auto_truncate=True, **options)
    yield sc.connect(engine)
    engine.shutdown()


def test_answers_that_a_draft_helped_to_write(server, folder):
    assert server.layers == list(toys.LAYERS)
    results = check_answers(server, str(toys.target()), toys.prompts(), 13, folder)
    assert serving.accept_length([result._asdict() for result in results]) == serving.BEST


def test_capture(server):
    ids = torch.tensor(toys.prompts(1))
    assert models.distance(str(toys.target()), toys.LAYERS, server.capture(ids), ids) < 1e-4


def test_a_long_row_is_cut_with_its_mask(server, folder):
    ids, longest = toys.texts(1, 80, seed=2), server.longest_prompt
    server.store(["long"], ids, extra={"loss_mask": ids % 2, "label": [[1, 2]]})
    sample = sc.read_sample(folder / "long.safetensors")
    assert torch.equal(sample.tensors["input_ids"], ids[:, :longest])
    assert torch.equal(sample.tensors["loss_mask"], ids[:, :longest] % 2)
    assert sample.tensors["label"].tolist() == [[1, 2]]
    assert distance_of(sample, str(toys.target())) < 1e-4
    with pytest.raises(sc.CompatError, match="Shorten it"):  # its result has the batch's shape
        server.capture(ids[:, : longest + 1])


@pytest.mark.slow
@pytest.mark.on("newest")
def test_other_layers_than_the_drafts_are_refused():
    with pytest.raises(sc.CompatError, match=r"the draft's layers, \[2, 5, 6\]"):
        sc.launch_target(layers=[1, 3, 4], **serving.options(toys.target(), toys.eagle3()))


@pytest.mark.slow
@pytest.mark.on("0.5.14", "newest")
def test_beside_a_dflash_draft(tmp_path):
    target, prompts = str(toys.target()), toys.prompts(2)
    engine = sc.target_engine(sink=tmp_path, **serving.options(target, toys.dflash(), "DFLASH"))
    try:
        results = sc.connect(engine).store(
            ["a", "b"], prompts, generate=13, sampling_params={"ignore_eos": True}
        )
    finally:
        engine.shutdown()
    assert serving.accept_length([result._asdict() for result in results]) == serving.BEST
    sample = sc.read_sample(tmp_path / "a.safetensors")
    by_layer, _, _ = models.states(target, sample.tensors["input_ids"][0])
    expected = torch.cat([by_layer[layer] for layer in toys.LAYERS], dim=-1)
    error = (sample.tensors["aux"][0] - expected).norm(dim=-1) / expected.norm(dim=-1)
    assert error.mean() < 0.05  # bfloat16
