"""Sample files of every format version, whole and damaged. The kept files must never change."""

from pathlib import Path

import pytest
import safetensors.torch
import torch

import sglang_compat as sc
from sglang_compat._capture.sample import read_header, to_buffers
from sglang_compat._capture.spec import DTYPES

V1, V2 = (Path(__file__).with_name(f"sample-v{version}.safetensors") for version in (1, 2))


@pytest.mark.parametrize(("path", "added"), [(V1, {}), (V2, {"weight_version": "step-7"})])
def test_a_sample_opens_whole(path, added):
    sample = sc.read_sample(path)
    assert sample[:3] == ("run:0", "store", 1)
    assert sample.metadata == {
        "model": "example/model",
        "method": "eagle3",
        "layers": [1, 3, 4],
        "serving_layers": [1, 3, 4],
        "features": {"aux": "hidden_state", "last_hidden": "target"},
        "sglang_version": "1.0.1",
        **added,
    }
    assert torch.equal(sample.tensors["hidden_state"], torch.arange(12).view(1, 2, 6).bfloat16())
    assert torch.equal(sample.tensors["target"], -torch.arange(4).view(1, 2, 2).bfloat16())
    assert sample.tensors["input_ids"].tolist() == [[5, 17]]
    header = read_header(path)
    assert header.metadata.items() >= sample.metadata.items()
    assert (header.shapes["target"], header.dtypes["target"]) == ([1, 2, 2], "BF16")


def test_safetensors_reads_every_type_that_we_write():
    tensors = {name: torch.tensor([[1, 0, 1]]).to(getattr(torch, name)) for name in DTYPES}
    found = safetensors.torch.load(b"".join(to_buffers(sc.Sample("é", None, 1, tensors, {}))))
    torch.testing.assert_close(found, tensors)


def test_any_flipped_byte_is_noticed(tmp_path):
    whole, path = V2.read_bytes(), tmp_path / "flipped.safetensors"
    for place in range(len(whole)):
        for bits in (1, 3, 0x80):  # 3 turns the format version 2 into 1
            path.write_bytes(whole[:place] + bytes([whole[place] ^ bits]) + whole[place + 1 :])
            with pytest.raises(sc.CompatError, match=path.name):
                sc.read_sample(path)


def without(path, name):
    with safetensors.safe_open(path, "pt") as file:
        tensors = safetensors.torch.load_file(path)
        return safetensors.torch.save({n: t for n, t in tensors.items() if n != name}, file.metadata())  # fmt: skip


@pytest.mark.parametrize("read", [sc.read_sample, read_header])
def test_files_that_are_incomplete_or_not_ours(tmp_path, read):
    whole, path = V2.read_bytes(), tmp_path / "file"
    files = [
        ("Upgrade sglang-compat", whole.replace(b'"format_version":"2"', b'"format_version":"3"')),
        ("not a sample", safetensors.torch.save({"w": torch.zeros(1)})),
        *(("Cannot read", whole[:size]) for size in (0, 5, 50, -1)),
        *(("no tensor target", without(kept, "target")) for kept in (V1, V2)),
    ]
    if read is sc.read_sample:
        files.append(("checksum", without(V2, "input_ids")))
    for words, content in files:
        path.write_bytes(content)
        with pytest.raises(sc.CompatError, match=f"{path}.*{words}|{words}.*{path}"):
            read(path)
