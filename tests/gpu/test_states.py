"""What `capture` returns on a GPU, against Transformers."""

import copy
import json

import pytest
import torch

import sglang_compat as sc
from sglang_compat._cli import main
from tests import emulation
from tests.gpu import setup
from tests.gpu.setup import IDS, MASK, TOLERANCES, error, model
from tests.models import damaged, reference, token_ids


def test_outputs_are_on_the_device_and_outlive_the_next_call(load, device):
    target = load(model())
    for where in ("cpu", device):
        out = target.capture(IDS.to(where), MASK, logits=True)
        target.capture(token_ids(3, 24, seed=1))
        assert {tensor.device.type for tensor in out} == {device}
        assert error(model(), target, out) < TOLERANCES["float16"]


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize(
    ("architecture", "dtype", "changes"),
    [
        ("Llama", "bfloat16", {}),
        ("Qwen2", "float16", {}),
        ("Qwen3", "bfloat16", {}),
        ("Qwen3Moe", "float16", {}),
        ("Glm4Moe", "float16", {}),
        ("Gemma3", "bfloat16", {"sliding_window": 8}),
        ("GptOss", "bfloat16", {"sliding_window": 8}),
    ],
)
def test_families(load, tmp_path, architecture, dtype, changes):
    emulation.require({"Gemma3": "0.5.12", "Glm4Moe": "0.5.5"}.get(architecture, "0.5.4"))
    path = str(tmp_path)
    # SGLang builds parts of gpt-oss in the checkpoint's dtype, whichever it is asked for.
    weights = copy.deepcopy(reference(model(architecture, **changes)))
    weights.to(getattr(torch, dtype)).save_pretrained(path)
    assert error(path, load(path, dtype=dtype)) < TOLERANCES[dtype]
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.usefixtures("cuda")
@pytest.mark.parametrize("backend", ["triton", "flashinfer"])
def test_a_window_is_applied_and_the_future_is_not_seen(load, monkeypatch, backend):
    emulation.require("0.5.12")
    if backend == "flashinfer" and not setup.HAS_FLASHINFER:
        pytest.skip("needs FlashInfer")
    path, options = model("Gemma3", sliding_window=8), {"attention_backend": backend}
    with load(path, dtype="bfloat16", **options) as target:
        assert error(path, target) < TOLERANCES["bfloat16"]
    if not sc.get_release().since("0.5.17" if backend == "triton" else "1.0.1"):
        monkeypatch.setattr(emulation.repairs, "repair_attention", lambda runner: None)
        with pytest.raises(sc.UnsupportedError, match=r"a later token|sliding window of 8"):
            load(path, dtype="bfloat16", **options).capture(IDS)


@pytest.mark.usefixtures("cuda")
def test_prefill_graphs(load):
    target = load(model(), enable_piecewise_cuda_graph=True, piecewise_cuda_graph_max_tokens=64)
    assert target._model._prefill.has_graphs
    assert error(model(), target) < TOLERANCES["float16"]


@pytest.mark.usefixtures("cuda")
def test_the_trainers_device_and_state_are_as_they_were(load):
    last = torch.device("cuda", torch.cuda.device_count() - 1)
    before = (torch.cuda.current_device(), torch.get_num_threads())
    random_state = torch.cuda.get_rng_state(last)
    with load(model(), device=last) as target:
        assert target.capture(IDS).aux.device == last
    assert (torch.cuda.current_device(), torch.get_num_threads()) == before
    assert torch.equal(torch.cuda.get_rng_state(last), random_state)


def test_a_missing_part_of_a_fused_weight_is_refused(load, tmp_path):
    path = damaged(model(), tmp_path, lambda w: w.pop("model.layers.1.self_attn.v_proj.weight"))
    with pytest.raises(sc.UnsupportedError, match=r"layers\.1\.self_attn\.qkv_proj"):
        load(path)


def test_verify(device, capsys):
    options = {n: value for n, value in setup.options(device).items() if n != "layers"}
    flags = sc.translate(options).argv
    assert main(["verify", model(), "--json", "--", *flags]) == 0
    assert (json.loads(capsys.readouterr().out)["device"] == "cpu") == (device == "cpu")
