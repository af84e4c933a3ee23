"""Importing this lets a CPU serve LoRA, and return routed experts and prompt log-probabilities.

SGLang uses pinned memory for those, which exists only beside a GPU. It is loaded as `cpu_experts` is.
"""

import torch

from sglang_compat._runtime.symbols import optional


def _unpinned(make):
    return lambda *args, pin_memory=False, **options: make(*args, **options)


torch.zeros, torch.tensor = _unpinned(torch.zeros), _unpinned(torch.tensor)
torch.Tensor.pin_memory = lambda tensor: tensor
if pools := optional("mem_cache.pool_host.common"):
    pools._cuda_host_register = lambda *args, **kwargs: None
