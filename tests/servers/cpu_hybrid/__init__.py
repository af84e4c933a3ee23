"""Importing this lets a CPU run linear attention. SGLang imports it as a package of models."""

import importlib

import pytest

from sglang_compat._runtime.inspection import wrap_method
from tests.families import kernels


def only_when_asked(forward, model, input_ids, positions, batch, *args, **kwargs):
    """As Ling's hybrid model does, of which Transformers has no tiny one."""
    hidden, layers = forward(model, input_ids, positions, batch, *args, **kwargs)
    return hidden, layers if batch.capture_hidden_mode.need_capture() else None


kernels.gated_delta(pytest.MonkeyPatch())
_module = importlib.import_module("sglang.srt.models.qwen3_next")
wrap_method(_module.Qwen3NextModel, "forward", only_when_asked)
