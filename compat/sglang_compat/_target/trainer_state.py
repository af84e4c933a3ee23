"""Keeps the trainer's global state and the target's apart."""

from __future__ import annotations

import os
import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy
import torch

# SGLang sets these while it loads. The trainer's own groups and extensions would read them later.
_TRAINERS_VARIABLES = ("NCCL_", "TORCH_CUDA_ARCH_LIST")


@contextmanager
def preserved() -> Iterator[None]:
    """Loading draws random numbers, may turn TF32 on and, on CUDA, leaves torch one thread."""
    python_state, numpy_state = random.getstate(), numpy.random.get_state()
    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    devices = [torch.cuda.current_device()] if torch.cuda.is_available() else []
    variables = _trainers_variables()
    try:
        with torch.random.fork_rng(devices), _matmul_precision("highest"):
            yield
    finally:
        random.setstate(python_state)
        numpy.random.set_state(numpy_state)
        torch.set_default_dtype(dtype)
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        for name in _trainers_variables().keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables)


def _trainers_variables() -> dict[str, str]:
    return {n: value for n, value in os.environ.items() if n.startswith(_TRAINERS_VARIABLES)}


@contextmanager
def loading_variables(defaults: Mapping[str, str], hidden: Iterable[str]) -> Iterator[None]:
    """Within this, `defaults` fill in for unset variables, and `hidden` are unset."""
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    removed = {name: os.environ.pop(name) for name in hidden if name in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
        os.environ.update(removed)


@contextmanager
def isolated(device: torch.device, tf32: bool) -> Iterator[None]:
    """No gradients, no autocast, and ordinary tensors that a backward pass can take as inputs."""
    with (
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast(device.type, enabled=False),
        _matmul_precision("high" if tf32 else "highest"),
        on_device(device),
    ):
        yield


@contextmanager
def on_device(device: torch.device | None) -> Iterator[None]:
    if device is None or device.index is None:
        yield
    else:
        with torch.get_device_module(device).device(device.index):
            yield


@contextmanager
def _matmul_precision(precision: str) -> Iterator[None]:
    """Torch 2.9 added a setting for each backend. The older one may then be unreadable."""
    backends: list[Any] = [
        torch.backends.cuda.matmul,
        getattr(torch.backends.mkldnn, "matmul", None),
    ]
    newer = [
        (backend, backend.fp32_precision)
        for backend in backends
        if hasattr(backend, "fp32_precision")
    ]
    try:
        older = torch.get_float32_matmul_precision()
    except RuntimeError:
        older = _older_setting_alone([backend for backend, _ in newer])
    torch.set_float32_matmul_precision(precision)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        for backend, value in newer:
            backend.fp32_precision = "none"  # inherited, as the value may have been
            if backend.fp32_precision != value:
                backend.fp32_precision = value


def _older_setting_alone(backends: list[Any]) -> str:
    for backend in backends:
        backend.fp32_precision = "ieee"  # the one value that conflicts with nothing
    precision: str = torch.get_float32_matmul_precision()
    return precision
