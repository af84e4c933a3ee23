"""The prefix cache that a batch needs, turned off."""

from __future__ import annotations

from typing import Any

from ..._runtime.inspection import call, optional, required


def disabled_cache(pools: dict[str, Any]) -> Any:
    cache = required("batches", "mem_cache.radix_cache", "RadixCache")
    bundle = optional("mem_cache.cache_init_params", "CacheInitParams")
    if bundle is None:
        return call("batches", cache, disable=True, **pools)
    return cache(call("batches", bundle, disable=True, **pools))
