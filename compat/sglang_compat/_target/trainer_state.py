"""Keeps the trainer's global state and the target's apart."""

from __future__ import annotations

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy
import torch


@contextmanager
def preserved() -> Iterator[None]:
    """Loading draws random numbers and, on CUDA, leaves torch with one thread."""
    python_state, numpy_state = random.getstate(), numpy.random.get_state()
    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    devices = [torch.cuda.current_device()] if torch.cuda.is_available() else []
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        random.setstate(python_state)
        numpy.random.set_state(numpy_state)
        torch.set_default_dtype(dtype)
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)


@contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    """No gradients, no autocast, and ordinary tensors that a backward pass can take as inputs."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
        if device.index is None:
            yield
        else:
            with torch.get_device_module(device).device(device.index):
                yield
