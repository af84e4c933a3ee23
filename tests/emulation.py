"""Makes a CPU take the paths that SGLang takes on a GPU, to reproduce the faults on them."""

import importlib
import itertools
import os
import sys

import pytest
import torch
import torch.distributed as dist

import sglang_compat as sc
from sglang_compat._model import safe_options
from sglang_compat._model.families import repairs
from sglang_compat._model.validation import windows
from sglang_compat._model.validation.probe import Probe
from sglang_compat._target import runner

_OPERATORS = torch.library.Library("sglang", "IMPL")


def require(first, before=None):
    release = sc.get_release()
    if not release.since(first) or (before and release.since(before)):
        pytest.skip(f"needs SGLang {first} or later" + (f", before {before}" if before else ""))


def require_glm_4():
    require("0.5.5")  # the first with a hook for it
    # On 0.5.15 it imports a GPU library.
    pytest.importorskip("sglang.srt.models.glm4_moe", exc_type=ModuleNotFoundError)


def without_fixes(monkeypatch):
    """As SGLang is by itself. The load checks stay."""
    monkeypatch.setattr(safe_options, "without_fusion", lambda options, release: options)
    monkeypatch.setattr(runner, "keep_fusion_off", lambda server_args: None)
    for repair in ("repair_attention", "complete_captured_states"):
        monkeypatch.setattr(repairs, repair, lambda *_: None)


def without_checks(monkeypatch):
    for check in ("_check_ranks_agree", "wrong_state", "check_independence"):
        monkeypatch.setattr(Probe, check, lambda *_: None)
    monkeypatch.setattr(windows, "ignored_window", lambda *_: None)


def free_memory(monkeypatch, gibibytes):
    """Answers SGLang's probe of free memory with `gibibytes(distributed=...)`."""

    def probe(*_, distributed=False, **__):
        return gibibytes(distributed=distributed)

    for name, module in list(sys.modules.items()):
        if name.startswith("sglang.srt.") and "get_available_gpu_memory" in vars(module):
            monkeypatch.setattr(module, "get_available_gpu_memory", probe)


def dp_attention(monkeypatch):
    """Lets DP attention start on a CPU. No change computes anything."""
    from sglang.srt.layers import dp_attention
    from sglang.srt.layers.attention.base_attn_backend import AttentionBackend

    # The padding of sequence lengths, which SGLang's backend for AMX has.
    for name in ("get_cpu_graph_seq_len_fill_value", "get_cuda_graph_seq_len_fill_value"):
        monkeypatch.setattr(AttentionBackend, name, lambda backend: 1, raising=False)
    without_pinned_memory(monkeypatch, "model_executor.forward_batch_info")
    if not os.environ.get("TRITON_INTERPRET"):
        from triton.runtime.interpreter import InterpretedFunction

        copy_rows = InterpretedFunction(dp_attention.memcpy_triton_kernel.fn)
        monkeypatch.setattr(dp_attention, "memcpy_triton_kernel", copy_rows)

    # NCCL takes an output of any shape, and gloo only one that is the inputs end to end.
    def gather(backend, output, own, *args, original=dist.ProcessGroup.all_gather_single, **kwargs):
        return original(backend, output.view(-1), own.reshape(-1), *args, **kwargs)

    monkeypatch.setattr(dist.ProcessGroup, "all_gather_single", gather)
    operators_on_a_cpu("reg_all_gather_into_tensor", "reg_reduce_scatter_tensor")


def operators_on_a_cpu(*names):
    """SGLang registers these Python functions as operators for CUDA alone."""
    for name in (f"sglang::{name}" for name in names if hasattr(torch.ops.sglang, name)):
        if not torch._C._dispatch_has_kernel_for_dispatch_key(name, "CPU"):
            kernel = torch.library.get_kernel(name, "CUDA")
            _OPERATORS.impl(name, kernel.call_boxed, "CPU", with_keyset=True)


def without_pinned_memory(monkeypatch, module):
    """Older releases ask for it on any device. Transformers must keep the real `torch.tensor`."""
    monkeypatch.setattr(f"sglang.srt.{module}.torch", _TorchWithoutPinning())


class _TorchWithoutPinning:
    def __getattr__(self, name):
        return getattr(torch, name)

    def tensor(self, *args, pin_memory=False, **kwargs):
        return torch.tensor(*args, **kwargs)


def all_reduce_fusion(monkeypatch):
    """An H100 with FlashInfer, whose fused kernel is an all-reduce, an addition and a norm."""
    from sglang.srt.distributed.parallel_state import get_tp_group
    from sglang.srt.layers import communicator, flashinfer_comm_fusion, layernorm

    def fused(input_tensor, residual, weight, eps, **_):
        total = input_tensor.clone()
        dist.all_reduce(total, group=get_tp_group().device_group)
        total += residual
        return torch.nn.functional.rms_norm(total, weight.shape, weight, eps), total

    monkeypatch.setattr(flashinfer_comm_fusion, "flashinfer_allreduce_residual_rmsnorm", fused)
    # Up to 0.5.7 it is otherwise called as a torch operator, which exists for CUDA only.
    monkeypatch.setattr(layernorm, "supports_custom_op", lambda: False, raising=False)
    monkeypatch.setattr(communicator, "_is_sm90_supported", True)
    monkeypatch.setattr(communicator, "_is_flashinfer_available", True)
    for name in ("sglang.srt.server_args", "sglang.srt.arg_groups.overrides"):
        if hasattr(sys.modules.get(name), "is_sm90_supported"):
            monkeypatch.setattr(sys.modules[name], "is_sm90_supported", lambda: True)


class _FlashInferKernel:
    """As in FlashInfer, a window is applied only if the plan had one, and the call has one."""

    _window_left = -1

    def __init__(self, *_, **__):
        pass

    def attend(self, queries, keys_and_values, sm_scale, window_left):
        outputs = []
        for (start, end), (keys, values) in zip(
            itertools.pairwise(self.rows.tolist()), keys_and_values, strict=True
        ):
            back = torch.arange(end - start)[:, None] - torch.arange(end - start)
            mask = back >= 0
            if self._window_left >= 0 and window_left >= 0:
                mask &= back <= window_left
            heads_first = (part.transpose(0, 1) for part in (queries[start:end], keys, values))
            output = torch.nn.functional.scaled_dot_product_attention(
                *heads_first, attn_mask=mask, scale=sm_scale, enable_gqa=True
            )
            outputs.append(output.transpose(0, 1))
        return torch.cat(outputs).contiguous()


class _Ragged(_FlashInferKernel):
    def begin_forward(self, rows, *_, window_left=-1, **__):
        self.rows, self._window_left = rows.clone(), window_left

    def forward(self, queries, keys, values, *, sm_scale, window_left=-1, **_):
        spans = [slice(*span) for span in itertools.pairwise(self.rows.tolist())]
        return self.attend(queries, [(keys[s], values[s]) for s in spans], sm_scale, window_left)


class _Paged(_FlashInferKernel):
    def begin_forward(self, rows, bounds, slots, *_, window_left=-1, **__):
        self.rows, self._window_left = rows.clone(), window_left
        self.slots = [slots[start:end].long() for start, end in itertools.pairwise(bounds.tolist())]

    def forward(self, queries, cache, *, sm_scale, window_left=-1, **_):
        keys, values = (part.flatten(0, -3) for part in cache)
        pairs = [(keys[slots], values[slots]) for slots in self.slots]
        return self.attend(queries, pairs, sm_scale, window_left)


def flashinfer_attention(monkeypatch):
    """SGLang's own FlashInfer backend, for a prefill with no prefix."""
    backend = importlib.import_module("sglang.srt.layers.attention.flashinfer_backend")
    for name, kernel in (
        ("BatchPrefillWithRaggedKVCacheWrapper", _Ragged),
        ("BatchPrefillWithPagedKVCacheWrapper", _Paged),
        ("BatchDecodeWithPagedKVCacheWrapper", _FlashInferKernel),
    ):
        monkeypatch.setattr(backend, name, kernel, raising=False)
    return backend


def norm_in_place(monkeypatch, norm_class):
    """On CUDA, the fused addition and norm writes the sum into the residual that it is given."""
    forward = norm_class.forward

    def in_place(norm, states, residual=None, *args, **kwargs):
        if residual is None:
            return forward(norm, states)
        normalised, total = forward(norm, states, residual, *args, **kwargs)
        return normalised, residual.copy_(total)

    monkeypatch.setattr(norm_class, "forward", in_place)
