"""Sizes SGLang's pools for training batches. A server would fill the device with cache."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from .._runtime.inspection import optional, replaced, unknown_internals

BATCH_TOKENS = 16384
DEFAULTS = {
    "mem_fraction_static": 0.95,  # an upper bound: see `pool_tokens`
    "max_running_requests": 32,  # sizes the request table, and a hybrid model's state pool
    "swa_full_tokens_ratio": 1.0,  # a prefill puts every token in the sliding-window pool too
}
_RUNNER = ("model_executor.model_runner", "ModelRunner")
# Where each release turns free memory into a number of tokens, newest first.
_CAPACITY = (
    ("mem_cache.kv_cache_configurator", "KVCacheConfigurator", "_apply_token_constraints"),
    (*_RUNNER, "_apply_token_constraints"),
    (*_RUNNER, "profile_max_num_token"),
)
# These size the sliding-window pool for a prefill in chunks, which a target does not use.
_WINDOW_CAPS = ("SWAChunkCapPoolConfigurator", "SWARequestCapPoolConfigurator")


def pool_tokens(fitting: int, context: int, page: int, user_options: Mapping[str, Any]) -> int:
    """The size of the cache, when the free memory has room for `fitting` tokens."""
    if user_options.get("max_total_tokens") is not None:
        return fitting
    if user_options.get("mem_fraction_static") is None:
        fitting //= 2  # the rest is for activations, results and the trainer
    pages = math.ceil(max(context, BATCH_TOKENS) / page)
    return min(fitting, pages * page)


@contextmanager
def pools_sized_for_training(
    context: int, page: int, user_options: Mapping[str, Any]
) -> Iterator[None]:
    """Build the runner inside this."""
    owner, name = _capacity_method()
    capacity = getattr(owner, name)

    def limited_capacity(*args: Any, **kwargs: Any) -> int:
        return pool_tokens(capacity(*args, **kwargs), context, page, user_options)

    with ExitStack() as stack:
        stack.enter_context(replaced(owner, name, limited_capacity))
        for class_name in _WINDOW_CAPS:
            if cap := optional("model_executor.pool_configurator", class_name):
                stack.enter_context(replaced(cap, "is_applicable", staticmethod(lambda _: False)))
        yield


def _capacity_method() -> tuple[type, str]:
    for module, class_name, method in _CAPACITY:
        owner = optional(module, class_name)
        if hasattr(owner, method):
            return owner, method
    raise unknown_internals("memory", "the function that sizes its key-value cache was not found")
