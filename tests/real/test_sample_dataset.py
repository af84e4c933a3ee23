import os
import shutil
import warnings

import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

import sglang_compat as sc
from matrix.paths import ROOT
from sglang_compat._capture.sample import to_buffers

FEATURES = {"aux": "aux", "last_hidden": "last_hidden"}
METADATA = {"model": "m", "method": "eagle3", "layers": [1, 2], "features": FEATURES}


def write(path, length, dtype=torch.bfloat16, extra=None, **changes):
    """Every value of the sample is its length."""
    metadata = {**METADATA, **changes}
    widths = {metadata["features"]["aux"]: 8, metadata["features"]["last_hidden"]: 4}
    tensors = {name: torch.full((1, length, n), length, dtype=dtype) for name, n in widths.items()}
    tensors |= {"input_ids": torch.full((1, length), length), **(extra or {})}
    path.parent.mkdir(exist_ok=True)
    path = path.with_suffix(".safetensors")
    path.write_bytes(b"".join(to_buffers(sc.Sample(path.stem, None, 1, tensors, metadata))))
    return path


def test_a_batch_is_padded_on_the_right(tmp_path):
    for name, mask in (("a", [0, 1]), ("b", [0, 0, 1])):
        extra = {"loss_mask": torch.tensor([mask]), "reward": torch.tensor([len(mask) / 2])}
        write(tmp_path / name, len(mask), extra=extra)
    samples = sc.SampleDataset(tmp_path)
    batch = samples.collate(list(samples))
    assert (samples.lengths, samples.metadata["layers"]) == ([2, 3], [1, 2])
    assert batch["input_ids"].tolist() == [[2, 2, 0], [3, 3, 3]]
    assert batch["attention_mask"].tolist() == [[1, 1, 0], [1, 1, 1]]
    assert batch["loss_mask"].tolist() == [[0, 1, 0], [0, 0, 1]]
    assert batch["reward"].tolist() == [1, 1.5]
    for name, width in (("aux", 8), ("last_hidden", 4)):
        assert batch[name].dtype == torch.bfloat16
        assert torch.equal(batch[name], batch["input_ids"][..., None].expand(2, 3, width))


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.on("newest"))])
def test_ranks_with_workers_read_each_sample_once(tmp_path, start):
    for length in range(1, 13):
        write(tmp_path / f"store{length % 2}" / f"s{length}", length)
    samples, seen = sc.SampleDataset(tmp_path), []
    for rank in range(2):
        loader = DataLoader(
            samples,
            batch_size=4,
            sampler=DistributedSampler(samples, num_replicas=2, rank=rank),
            num_workers=2 if start == "fork" else 1,
            collate_fn=samples.collate,
            multiprocessing_context=start,
        )
        for batch in loader:
            assert batch["aux"][:, 0, 0].tolist() == batch["attention_mask"].sum(1).tolist()
            seen += batch["input_ids"][:, 0].tolist()
    assert sorted(seen) == list(range(1, 13)) != seen


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_of_each_format_version_is_an_item(tmp_path, version):
    path = shutil.copy(ROOT / "tests" / "servers" / f"sample-v{version}.safetensors", tmp_path)
    sample, samples = sc.read_sample(path), sc.SampleDataset(tmp_path)
    batch = samples.collate([samples[0]])
    for state in FEATURES:
        assert torch.equal(batch[state], sample.tensors[sample.metadata["features"][state]])
    assert batch["loss_mask"].shape == batch["attention_mask"].shape == batch["aux"].shape[:2]


def test_states_get_their_usual_names_and_a_missing_mask_is_all_ones(tmp_path):
    write(tmp_path / "a", 2, features={"aux": "hidden_state", "last_hidden": "target"})
    write(tmp_path / "b", 1, extra={"loss_mask": torch.tensor([[0]])})
    batch = sc.SampleDataset.collate(list(sc.SampleDataset(tmp_path)))
    assert batch.keys() == {"aux", "last_hidden", "input_ids", "loss_mask", "attention_mask"}
    assert batch["loss_mask"].tolist() == [[1, 1], [0, 0]]


def test_opening_reads_no_tensors_and_a_damaged_item_names_its_file(tmp_path):
    path = write(tmp_path / "a", 3)
    path.write_bytes(path.read_bytes()[:-1] + b"\xff")
    (tmp_path / ".unfinished.safetensors").write_text("")
    samples = sc.SampleDataset(tmp_path)
    with pytest.raises(sc.CompatError, match=r"a\.safetensors.*damaged"):
        samples[0]
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(sc.CompatError, match=r"a\.safetensors.*incomplete"):
        sc.SampleDataset(tmp_path)


@pytest.mark.parametrize(
    ("change", "what"),
    [
        ({"layers": [1, 3]}, "layers"),
        ({"method": "dflash"}, "method"),
        ({"dtype": torch.float32}, "states"),
        ({"extra": {"reward": torch.ones(1)}}, "tensors"),
    ],
)
def test_samples_that_cannot_share_a_batch_are_refused(tmp_path, change, what):
    write(tmp_path / "a", 2)
    write(tmp_path / "b", 2, **change)
    with pytest.raises(sc.ConflictError, match=rf"b\.safetensors has the {what}"):
        sc.SampleDataset(tmp_path)


def test_samples_of_two_checkpoints_are_pointed_out(tmp_path):
    write(tmp_path / "a", 2)
    write(tmp_path / "b", 2, model="n")
    with pytest.warns(sc.CompatWarning, match="2 models: m, n"):
        sc.SampleDataset(tmp_path)


def test_other_weights_at_one_path_are_refused_but_updates_and_moves_are_not(tmp_path):
    write(tmp_path / "a", 2, weights="a")
    write(tmp_path / "a1", 2, weights="a+1", model="moved")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(sc.SampleDataset(tmp_path)) == 2
    write(tmp_path / "0", 2)  # as in version 1
    write(tmp_path / "b", 2, weights="b")
    with pytest.raises(sc.ConflictError, match=r"b\.safetensors has the weights b, and .*/a\."):
        sc.SampleDataset(tmp_path)


def test_an_empty_or_missing_folder_is_refused(tmp_path):
    with pytest.raises(sc.CompatError, match="has no samples"):
        sc.SampleDataset(tmp_path)
    with pytest.raises(sc.CompatError, match="No such file"):
        sc.SampleDataset(tmp_path / "missing")
