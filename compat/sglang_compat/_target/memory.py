"""Sizes SGLang's pools for training batches. A server would fill the device with cache."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from .._runtime.inspection import replaced
from .._runtime.symbols import home_of, optional

BATCH_TOKENS = 16384
DEFAULTS = {
    "mem_fraction_static": 0.95,  # an upper bound: see `limited_capacity`
    "max_running_requests": 32,  # sizes the request table, and a hybrid model's state pool
    "swa_full_tokens_ratio": 1.0,  # a prefill puts every token in the sliding-window pool too
}
_CAPACITY = "mem_cache.kv_cache_configurator.KVCacheConfigurator._apply_token_constraints"


@contextmanager
def pools_sized_for_training(
    context: int, page: int, user_options: Mapping[str, object]
) -> Iterator[None]:
    """Build the runner inside this."""
    owner, name = home_of(_CAPACITY)
    capacity = getattr(owner, name)

    def limited_capacity(*args: object, **kwargs: object) -> int:
        fitting: int = capacity(*args, **kwargs)  # the tokens that the free memory has room for
        if user_options.get("max_total_tokens") is not None:
            return fitting
        if user_options.get("mem_fraction_static") is None:
            fitting //= 2  # the rest is for activations, results and the trainer
        pages = math.ceil(max(context, BATCH_TOKENS) / page)
        return min(fitting, pages * page)

    with ExitStack() as stack:
        stack.enter_context(replaced(owner, name, limited_capacity))
        # It sizes the sliding-window pool for a prefill in chunks, which a target does not use.
        if cap := optional("model_executor.pool_configurator.SWARequestCapPoolConfigurator"):
            stack.enter_context(replaced(cap, "is_applicable", staticmethod(lambda _: False)))
        yield
