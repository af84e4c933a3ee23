"""What programs call SGLang's main objects, which they seldom annotate."""

from __future__ import annotations

import json
import os
import re
from functools import cache, lru_cache

from .. import catalogue

LOST_NAMES = os.path.join(catalogue.FOLDER, "lost_names.json")

_SCHEDULE_BATCH = "managers.schedule_batch.ScheduleBatch"
_FORWARD_BATCH = "model_executor.forward_batch_info.ForwardBatch"
_RUNNER = "model_executor.model_runner.ModelRunner"
_WORKER = "managers.tp_worker.TpModelWorker"
# By how a variable's name ends, the classes in `sglang.srt` that its object may have.
_OF_SGLANG = {
    "attn_backend": ["layers.attention.base_attn_backend.AttentionBackend"],
    "forward_batch": [_FORWARD_BATCH],
    "forward_mode": ["model_executor.forward_batch_info.ForwardMode"],
    "logits_metadata": ["layers.logits_processor.LogitsMetadata"],
    "logits_output": ["layers.logits_processor.LogitsProcessorOutput"],
    "model_runner": [_RUNNER],
    "req_to_token_pool": ["mem_cache.memory_pool.ReqToTokenPool"],
    "running_batch": [_SCHEDULE_BATCH],
    "sampling_info": ["sampling.sampling_batch_info.SamplingBatchInfo"],
    "schedule_batch": [_SCHEDULE_BATCH],
    "spec_algorithm": ["speculative.spec_info.SpeculativeAlgorithm"],
    "target_worker": [_WORKER],
    "template_manager": ["managers.template_manager.TemplateManager"],
    "token_to_kv_pool": ["mem_cache.memory_pool.MHATokenToKVPool"],
    "token_to_kv_pool_allocator": ["mem_cache.allocator.TokenToKVPoolAllocator"],
    "tokenizer_manager": ["managers.tokenizer_manager.TokenizerManager"],
    "tp_worker": [_WORKER],
    "tree_cache": [
        "mem_cache.radix_cache.RadixCache",
        "mem_cache.unified_radix_cache.UnifiedRadixCache",
    ],
}
# Any program may have objects of its own with these names.
_COMMON = {
    "batch": [_SCHEDULE_BATCH, _FORWARD_BATCH],
    "engine": ["entrypoints.engine.Engine"],
    "llm": ["entrypoints.engine.Engine"],
    "logits_processor": ["layers.logits_processor.LogitsProcessor"],
    "model_config": ["configs.model_config.ModelConfig"],
    "req": ["managers.schedule_batch.Req"],
    "runner": [_RUNNER],
    "sampling_params": ["sampling.sampling_params.SamplingParams"],
    "scheduler": ["managers.scheduler.Scheduler"],
}
CLASSES = {
    ending: tuple(f"sglang.srt.{path}" for path in paths)
    for ending, paths in (_OF_SGLANG | _COMMON).items()
}
_ENDING = re.compile(rf"(?:^|_)({'|'.join(CLASSES)})$")


@lru_cache(maxsize=4096)
def usual_name(variable: str) -> str | None:
    """The longest key of `CLASSES` that the name ends in."""
    ending = _ENDING.search(variable)
    return ending[1] if ending else None


def is_common(name: str) -> bool:
    return name in _COMMON


@cache
def lost_names() -> dict[str, list[str]]:
    """Members of these classes that a later release has on no class at all, with who had each.

    Such a name shows the class by itself. `python -m matrix add` writes the file.
    """
    with open(LOST_NAMES, "rb") as file:
        names_by_class: dict[str, str] = json.load(file)
    owners: dict[str, list[str]] = {}
    for path, names in names_by_class.items():
        for name in names.split():
            owners.setdefault(name, []).append(path)
    return owners
