"""What needs a real release or torch, and no running server."""

import pytest
import torch

import sglang_compat as sc
from sglang_compat._capture.settings import for_capture
from sglang_compat._cli import main
from sglang_compat._client.updates.payloads import as_pairs, by_value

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
        {"speculative_algorithm": "EAGLE"},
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
