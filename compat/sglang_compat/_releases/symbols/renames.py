"""What the generator cannot tell from the source: new names, and names that stopped working.

The rows are model-labelled, from the source of the releases on both sides of each change.
"""

from __future__ import annotations

from typing import NamedTuple

_ATTENTION = "sglang.srt.layers.dp_attention"
_ENGINE = "sglang.srt.entrypoints.engine"
_MANAGERS = "sglang.srt.managers"
_MESSAGES = "sglang.srt.managers.io_struct"
_POOLS = "sglang.srt.model_executor.pool_configurator"
_ROTARY = "sglang.srt.layers.rotary_embedding"
_RUNNER = "sglang.srt.model_executor.model_runner.ModelRunner"
_STATE = "sglang.srt.distributed.parallel_state"

# Each row is one object, oldest path first. A replacement with another job is no rename.
RENAMES: tuple[tuple[str, ...], ...] = (
    # Where a release has both, the old function only calls the new one.
    (f"{_ATTENTION}.get_attention_tp_group", f"{_STATE}.get_attn_tp_group"),
    (f"{_ATTENTION}.get_attention_tp_rank", f"{_STATE}.get_attn_tensor_model_parallel_rank"),
    (f"{_ATTENTION}.get_attention_tp_size", f"{_STATE}.get_attn_tensor_model_parallel_world_size"),
    (f"{_ATTENTION}.get_attention_cp_group", f"{_STATE}.get_attn_cp_group"),
    (f"{_ATTENTION}.get_attention_cp_rank", f"{_STATE}.get_attn_context_model_parallel_rank"),
    (f"{_ATTENTION}.get_attention_cp_size", f"{_STATE}.get_attn_context_model_parallel_world_size"),
    (f"{_STATE}.set_symm_mem_all_reduce", f"{_STATE}.set_torch_symm_mem_all_reduce"),
    (f"{_STATE}.set_mscclpp_all_reduce", f"{_STATE}.set_mscclpp"),
    (f"{_ENGINE}._init_tokenizer_manager", f"{_ENGINE}.init_tokenizer_manager"),
    (f"{_ENGINE}._launch_subprocesses", f"{_ENGINE}.Engine._launch_subprocesses"),
    (f"{_ENGINE}._launch_scheduler_processes", f"{_ENGINE}.Engine._launch_scheduler_processes"),
    (f"{_MESSAGES}.BatchEmbeddingOut", f"{_MESSAGES}.BatchEmbeddingOutput"),
    (f"{_MESSAGES}.BatchStrOut", f"{_MESSAGES}.BatchStrOutput"),
    (f"{_MESSAGES}.BatchTokenIDOut", f"{_MESSAGES}.BatchTokenIDOutput"),
    (f"{_MESSAGES}.LoRAUpdateResult", f"{_MESSAGES}.LoRAUpdateOutput"),
    (f"{_MANAGERS}.mm_utils.init_embedding_cache", f"{_MANAGERS}.mm_utils.init_mm_embedding_cache"),
    (f"{_POOLS}.SWAChunkCapPoolConfigurator", f"{_POOLS}.SWARequestCapPoolConfigurator"),
)

# For this library alone: each row has what has done one job, newest first. They are private, or
# take other parameters, so a program could not use one in place of the other.
SUCCESSORS: tuple[tuple[str, ...], ...] = (
    (f"{_ROTARY}.factory._ROPE_DICT", f"{_ROTARY}._ROPE_DICT"),
    (
        f"{_MANAGERS}.scheduler_components.dp_attn.prepare_mlp_sync_batch_raw",
        f"{_MANAGERS}.scheduler.Scheduler.prepare_mlp_sync_batch_raw",
    ),
    # Turns the free memory into a number of tokens.
    (
        "sglang.srt.mem_cache.kv_cache_configurator.KVCacheConfigurator._apply_token_constraints",
        f"{_RUNNER}._apply_token_constraints",
        f"{_RUNNER}.profile_max_num_token",
    ),
)


class Retirement(NamedTuple):
    since: str
    replacement: str  # an import statement
    difference: str


# Definitions that still import, but always raise when they are called.
RETIRED = {
    "sglang.srt.server_args.get_global_server_args": Retirement(
        "0.5.20",
        "from sglang.srt.runtime_context import get_server_args",
        "which returns the options as you passed them, not the values that SGLang resolved",
    ),
}
