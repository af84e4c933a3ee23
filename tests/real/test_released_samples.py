"""Samples that capture servers of 0.2.0 stored, against what its own `read_sample` returned."""

import json

import pytest
import torch

import sglang_compat as sc
from tests.promises.manual import RELEASED
from tests.promises.released.write_samples import described

FOLDER = RELEASED / "samples"
AS_RELEASED = json.loads((RELEASED / "samples.json").read_text())


@pytest.mark.parametrize("name", AS_RELEASED)
def test_read_sample_returns_every_tensor_and_all_metadata(name):
    assert described(sc.read_sample(FOLDER / name)) == AS_RELEASED[name]


@pytest.mark.parametrize("method", ["eagle3", "dflash", "dspark"])
def test_a_dataset_has_every_sample_with_every_tensor(method):
    names = [name for name in AS_RELEASED if name.startswith(method)]
    dataset = sc.SampleDataset(FOLDER / method)
    assert dataset.paths == [str(FOLDER / name) for name in names]
    assert dataset.metadata.items() >= AS_RELEASED[names[0]]["metadata"].items()
    batch = dataset.collate(list(dataset))
    for row, path in enumerate(dataset.paths):
        sample, length = sc.read_sample(path), dataset.lengths[row]
        usual = {stored: state for state, stored in sample.metadata["features"].items()}
        wanted = {usual.get(name, name): t.squeeze(0) for name, t in sample.tensors.items()}
        wanted.setdefault("loss_mask", torch.ones(length, dtype=torch.int64))
        torch.testing.assert_close(dataset[row], wanted, rtol=0, atol=0)
        unpadded = {n: batch[n][row, :length] if t.dim() else batch[n][row] for n, t in wanted.items()}  # fmt: skip
        torch.testing.assert_close(unpadded, wanted, rtol=0, atol=0)
