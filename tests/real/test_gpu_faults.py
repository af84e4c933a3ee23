"""Faults of SGLang's GPU path, reproduced on a CPU.

Each is shown three ways: fixed; without its fix, caught by a load check; and without either,
wrong, which `verify` must report.
"""

import functools
import os
from types import SimpleNamespace

import pytest
import torch.distributed as dist

import sglang_compat as sc
from sglang_compat._cli import main
from sglang_compat._model.families import repairs
from sglang_compat._model.validation import windows
from tests import emulation
from tests.models import CPU, distance, saved, token_ids
from tests.ranks import on_ranks

pytestmark = [pytest.mark.target, pytest.mark.runs]
IDS = token_ids(2, 12)
# Triton's interpreter is slow.
SMALL = {"num_hidden_layers": 2, "num_attention_heads": 2, "sliding_window": 4}


def error_of(path, target):
    return distance(path, target.layers, target.capture(IDS, logits=True), IDS)


def verify(path, **options):
    return main(["verify", path, "--", *sc.translate({**CPU, **options}).argv])


def test_all_reduce_fusion(tmp_path, monkeypatch):
    emulation.require_glm_4()
    emulation.require("0.5.5", before="0.5.21")  # later releases capture after the reduction
    path, fused = saved("Glm4Moe"), {"enable_flashinfer_allreduce_fusion": True}
    emulation.all_reduce_fusion(monkeypatch)

    def work(rank):
        options = {**CPU, "max_total_tokens": 256, "tp_group": dist.group.WORLD}
        with sc.load_target(path, **options) as target:
            assert error_of(path, target) < 1e-4
        with pytest.warns(sc.CompatWarning, match="allreduce_fusion.* is ignored"):
            sc.load_target(path, **options, **fused).close()
        assert verify(path, **fused) == 0
        emulation.without_fixes(monkeypatch)
        with pytest.raises(sc.UnsupportedError, match="have different states"):
            sc.load_target(path, **options, **fused)
        emulation.without_checks(monkeypatch)
        with sc.load_target(path, **options, **fused) as target:
            assert error_of(path, target) > 0.1
        assert verify(path, **fused) == 1

    on_ranks(2, work, tmp_path)


def test_gemma_3_on_triton_sees_the_future(load, monkeypatch, capsys):
    emulation.require("0.5.12", before="0.5.17")
    path, triton = saved("Gemma3", **SMALL), {"attention_backend": "triton"}
    with load(path, layers=[0], **triton) as target:
        assert error_of(path, target) < 1e-4
    emulation.without_fixes(monkeypatch)
    with pytest.raises(sc.UnsupportedError, match="a later token changes"):
        load(path, layers=[0], **triton)
    emulation.without_checks(monkeypatch)
    assert verify(path, context_length=12, **triton) == 1
    assert "MISMATCH" in capsys.readouterr().out


def test_flashinfer_ignores_sliding_windows(load, monkeypatch, capsys):
    emulation.require("0.5.12")
    path, flashinfer = saved("Gemma3", sliding_window=8), {"attention_backend": "flashinfer"}
    backend = emulation.flashinfer_attention(monkeypatch)
    with load(path, **flashinfer) as target:
        assert error_of(path, target) < 1e-4
    assert getattr(backend, "global_workspace_buffer", None) is None
    assert verify(path, **flashinfer) == 0
    if sc.get_release().since("1.0.1"):  # it passes the window itself
        return
    monkeypatch.setattr(repairs, "repair_attention", lambda runner: None)
    with (
        load(path, **flashinfer) as target,
        pytest.raises(sc.UnsupportedError, match="window of 8"),
    ):
        target.capture(IDS)
    monkeypatch.setattr(windows, "ignored_window", lambda *_: None)
    assert verify(path, **flashinfer) == 1
    assert "MISMATCH" in capsys.readouterr().out


@pytest.mark.on("0.5.14", "0.5.21")
def test_gemma_4_overwrites_what_it_captured(load, monkeypatch):
    from sglang.srt.layers.layernorm import RMSNorm

    shape = {
        **SMALL,
        "hidden_size_per_layer_input": 0,
        "global_head_dim": 16,
        "moe_intermediate_size": 128,
    }
    shape |= {"swa_num_key_value_heads": 2, "swa_head_dim": 16, "swa_v_head_dim": 16}
    path, options = saved("Gemma4", **shape), {"attention_backend": "triton", "layers": [0]}
    emulation.norm_in_place(monkeypatch, RMSNorm)
    with pytest.warns(sc.CompatWarning, match="serve the draft on another release"):
        target = load(path, **options)
    with target:
        assert error_of(path, target) < 1e-4
    emulation.without_fixes(monkeypatch)
    with pytest.raises(sc.UnsupportedError, match="layer 0 is not its output"):
        load(path, **options)


def test_the_pcie_all_reduce_is_off_while_groups_are_made(load, monkeypatch):
    from sglang.srt.distributed.parallel_state import GroupCoordinator

    name, seen = "SGLANG_ENABLE_PCIE_IPC_ALLREDUCE", []
    if not sc.get_release().reads(name):
        pytest.skip("this release has no such all-reduce")

    @functools.wraps(GroupCoordinator.__init__)
    def watched(*args, **kwargs):
        seen.append(os.environ.get(name))
        watched.__wrapped__(*args, **kwargs)

    monkeypatch.setattr(GroupCoordinator, "__init__", watched)
    monkeypatch.setenv(name, "1")
    with pytest.warns(sc.CompatWarning, match=f"{name} is ignored"):
        load()
    assert set(seen) == {None}
    assert os.environ[name] == "1"


def test_deep_gemm_is_not_precompiled_unless_asked(load, monkeypatch):
    from sglang.srt.layers.deep_gemm_wrapper import compile_utils

    monkeypatch.setattr(compile_utils, "_ENABLE_JIT_DEEPGEMM_PRECOMPILE", True)
    monkeypatch.setenv("SGLANG_JIT_DEEPGEMM_PRECOMPILE", "1")
    load().close()
    assert compile_utils._ENABLE_JIT_DEEPGEMM_PRECOMPILE
    monkeypatch.delenv("SGLANG_JIT_DEEPGEMM_PRECOMPILE")
    load().close()
    assert not compile_utils._ENABLE_JIT_DEEPGEMM_PRECOMPILE


@pytest.mark.parametrize("graphs", [False, True])
def test_nccl_communicators_are_freed_unless_a_graph_may_hold_them(load, graphs):
    from sglang.srt.distributed.parallel_state import get_tp_group

    target, aborted = load(disable_cuda_graph=not graphs), []
    library = SimpleNamespace(lib=SimpleNamespace(ncclCommAbort=aborted.append))
    get_tp_group().pynccl_comm = SimpleNamespace(available=True, nccl=library, comm="handle")
    target.close()
    assert aborted == ([] if graphs else ["handle"])
