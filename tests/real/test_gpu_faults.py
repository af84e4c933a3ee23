"""Faults of SGLang's GPU path, reproduced on a CPU.

Each is shown three ways: fixed; without the fix, caught by a load check; and without either,
wrong, which `verify` reports.
"""

import pytest
import torch
import torch.distributed as dist

import sglang_compat as sc
from tests import emulation
from tests.models import CPU, distance, runner_of, saved, token_ids
from tests.ranks import on_ranks

pytestmark = [pytest.mark.target, pytest.mark.runs]
IDS = token_ids(2, 12)
SMALL = {"num_hidden_layers": 3, "sliding_window": 4}  # Triton's interpreter is slow


def error_of(path, target):
    return distance(path, target.layers, target.capture(IDS, logits=True), IDS)


def test_all_reduce_fusion(tmp_path, monkeypatch):
    # Earlier releases have no hook for this model, and later ones capture after the reduction.
    emulation.require("0.5.5", before="0.5.21")
    path = saved("Glm4Moe")
    emulation.all_reduce_fusion(monkeypatch)

    def work(rank):
        options = {**CPU, "max_total_tokens": 256, "tp_group": dist.group.WORLD}
        with sc.load_target(path, **options) as target:
            assert error_of(path, target) < 1e-4
        options["enable_flashinfer_allreduce_fusion"] = True
        with pytest.warns(sc.CompatWarning, match="allreduce_fusion.* is ignored"):
            target = sc.load_target(path, **options)
        with target:
            assert error_of(path, target) < 1e-4
        emulation.without_fixes(monkeypatch)
        with pytest.raises(sc.UnsupportedError, match="hold different states"):
            sc.load_target(path, **options)
        emulation.without_checks(monkeypatch)
        with sc.load_target(path, **options) as target:
            assert error_of(path, target) > 0.1

    on_ranks(2, work, tmp_path)


def test_gemma_3_on_triton_sees_the_future(load, monkeypatch):
    emulation.require("0.5.12", before="0.5.17")
    path, options = saved("Gemma3", **SMALL), {"attention_backend": "triton", "layers": [0, 1]}
    with load(path, **options) as target:
        assert error_of(path, target) < 1e-4
    emulation.without_fixes(monkeypatch)
    with pytest.raises(sc.UnsupportedError, match="a later token changes"):
        load(path, **options)
    emulation.without_checks(monkeypatch)
    with load(path, **options) as target:
        assert error_of(path, target) > 0.1


def test_flashinfer_ignores_sliding_windows(load, monkeypatch):
    emulation.require("0.5.12")
    path, options = saved("Gemma3", **SMALL), {"attention_backend": "flashinfer", "layers": [0, 1]}
    backend = emulation.flashinfer_attention(monkeypatch)
    with load(path, **options) as target:
        assert error_of(path, target) < 1e-4
    assert getattr(backend, "global_workspace_buffer", None) is None
    if sc.get_release().since("1.0.1"):
        return
    monkeypatch.setattr(emulation.repairs, "repair_attention", lambda runner: None)
    with load(path, **options) as target, pytest.raises(sc.UnsupportedError, match="window of 4"):
        target.capture(IDS)
    monkeypatch.setattr(emulation.windows, "ignored_window", lambda *_: None)
    with load(path, **options) as target:
        assert error_of(path, target) > 0.1
