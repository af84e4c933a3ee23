"""What needs a real release or torch, and no running server."""

from pathlib import Path

import pytest
import safetensors.torch
import torch

import sglang_compat as sc
from sglang_compat._capture.sample import to_bytes
from sglang_compat._capture.settings import for_capture
from sglang_compat._cli import main
from sglang_compat._client.updates.payloads import as_pairs, by_value

STORED = Path(__file__).with_name("sample-v1.safetensors")
CAPTURES = sc.get_release().since("0.5.8")


@pytest.mark.skipif(CAPTURES, reason="this release captures")
def test_old_releases_are_sent_to_load_target():
    with pytest.raises(sc.UnsupportedError, match=r"0\.5\.8 or later.*load_target"):
        sc.launch_target("no/model")


@pytest.mark.skipif(not CAPTURES, reason="this release does not capture")
@pytest.mark.parametrize(
    "option",
    [
        {"pp_size": 2},
        {"tokenizer_worker_num": 2},
        {"allow_auto_truncate": True},
        {"speculative_algorithm": "EAGLE3"},
        {"enable_piecewise_cuda_graph": True},
    ],
)
def test_options_that_would_spoil_the_states_are_refused(option):
    with pytest.raises(sc.UnsupportedError, match=r"(?i)the capture server"):
        for_capture(sc.translate({"model_path": "m", **option}, env={}), ())


def test_a_capture_flag_without_the_switch(capsys):
    assert main(["serve", "--model-path", "/no/model", "--spec-capture-sink", "x"]) == 1
    assert "needs --enable-spec-capture" in capsys.readouterr().err


def test_a_view_is_sent_without_the_rest_of_its_storage():
    assert len(by_value(as_pairs({"w": torch.zeros(100_000)[:4]}))) < 2000
    for bad in ({}, torch.zeros(2), {"w": [1.0]}, {"w": torch.zeros(1, device="meta")}):
        with pytest.raises(sc.CompatError, match="Give a"):
            as_pairs(bad)


def test_a_sample_of_format_1_opens_whole():
    sample = sc.read_sample(STORED)
    assert sample[:3] == ("run:0", "store", 1)
    assert sample.metadata == {
        "model": "example/model",
        "method": "eagle3",
        "layers": [1, 3, 4],
        "serving_layers": [1, 3, 4],
        "features": {"aux": "hidden_state", "last_hidden": "target"},
        "sglang_version": "1.0.1",
    }
    assert torch.equal(sample.tensors["hidden_state"], torch.arange(12).view(1, 2, 6).bfloat16())
    assert torch.equal(sample.tensors["target"], -torch.arange(4).view(1, 2, 2).bfloat16())
    assert sample.tensors["input_ids"].tolist() == [[5, 17]]


def test_files_that_are_no_samples_of_ours(tmp_path):
    whole = to_bytes(sc.read_sample(STORED))
    files = {
        "Upgrade sglang-compat": whole.replace(b'"format_version":"1"', b'"format_version":"2"'),
        "not a sample": safetensors.torch.save({"w": torch.zeros(1)}),
        "Cannot read": whole[:-1],
    }
    for words, content in files.items():
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(sc.CompatError, match=words):
            sc.read_sample(tmp_path / "file")
