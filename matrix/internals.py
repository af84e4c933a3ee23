"""The SGLang internals that `load_target` calls, with the arguments that each one requires."""

from __future__ import annotations

import ast
from pathlib import Path

from sglang_compat._releases.inspection.evaluator import Definition, Package

_RUNNER = "model_executor.model_runner:ModelRunner"
_POOLS = "model_executor.model_runner_kv_cache_mixin:ModelRunnerKVCacheMixin"
_BATCH = "managers.schedule_batch"
# Watched for whether they exist, and for the arguments that they require.
_CALLED = {
    "building": (
        "server_args:ServerArgs.resolve_once",
        *(f"{_RUNNER}.{name}" for name in ("__init__", "init_torch_distributed", "load_model")),
        *(f"{_RUNNER}.{name}" for name in ("alloc_memory_pool", "init_cuda_graphs")),
        *(f"{_RUNNER}.{name}" for name in ("init_attention_backend", "init_attention_backends")),
        "distributed.bootstrap:init_parallel_runtime",
        "runtime_context:install_model_execution_configs",
        "runtime_context:reset_context",
        "layers.moe.utils:initialize_moe_config",
        "layers.quantization.fp8_utils:initialize_fp8_gemm_config",
        "layers.quantization.fp4_utils:initialize_fp4_gemm_config",
        "layers.quantization.unquant:initialize_bf16_gemm_config",
    ),
    "groups": (
        "distributed.parallel_state:GroupCoordinator.__init__",
        "distributed.parallel_state:destroy_model_parallel",
    ),
    "requests": (f"{_BATCH}:Req.__init__", f"{_BATCH}:Req.set_extend_range"),
    "batches": (
        f"{_BATCH}:ScheduleBatch.init_new",
        f"{_BATCH}:ScheduleBatch.get_model_worker_batch",
        "model_executor.forward_batch_info:ForwardBatch.init_new",
        "mem_cache.radix_cache:RadixCache.__init__",
    ),
    "token counts": (
        "managers.scheduler:Scheduler.prepare_mlp_sync_batch_raw",
        "managers.scheduler_dp_attn_mixin:prepare_mlp_sync_batch_raw",
        "managers.scheduler_components.dp_attn:prepare_mlp_sync_batch_raw",
        *(
            f"{module}:require_mlp_{name}"
            for module in ("utils.common", "layers.dp_attention")
            for name in ("sync", "tp_gather")
        ),
    ),
    "images": (
        "managers.mm_utils:init_embedding_cache",
        "managers.mm_utils:init_mm_embedding_cache",
        "managers.mm_schedule:init_mm_embedding_cache",
        f"{_BATCH}:MultimodalDataItem.set_pad_value",
        "managers.req_types:MultimodalDataItem.set_pad_value",
    ),
    "memory": (
        f"{_RUNNER}.profile_max_num_token",
        f"{_POOLS}.profile_max_num_token",
        f"{_POOLS}._apply_token_constraints",
        "mem_cache.kv_cache_configurator:KVCacheConfigurator._apply_token_constraints",
        "model_executor.pool_configurator:SWAChunkCapPoolConfigurator.is_applicable",
        "model_executor.pool_configurator:SWARequestCapPoolConfigurator.is_applicable",
    ),
    "result": (
        "model_executor.model_runner:ModelRunnerOutput",
        f"{_RUNNER}.model_context",
        "layers.logits_processor:LogitsProcessor.forward",
        "layers.logits_processor:LogitsProcessor._get_logits",
    ),
}
_EXTENT = {"fill_ids", "extend_input_len", "full_untruncated_fill_ids", "fill_len", "extend_end"}


def read_internals(root: Path) -> dict[str, dict[str, str]]:
    package = Package(root)
    table: dict[str, dict[str, str]] = {}
    for part, places in _CALLED.items():
        for place in places:
            node = _find(package, place)
            if node is not None:
                table[f"{part} {place}"] = {"needs": _required(node)}
    request = _find(package, f"{_BATCH}:Req.__init__")
    stored = {n.attr for n in ast.walk(request) if isinstance(n, ast.Attribute)} if request else ()
    table["requests extent"] = {"needs": " ".join(sorted(_EXTENT.intersection(stored)))}
    return table


def _find(package: Package, place: str) -> ast.ClassDef | ast.FunctionDef | None:
    module, _, dotted = place.partition(":")
    scope, found = package.module(f"sglang.srt.{module}"), None
    for name in dotted.split("."):
        found = scope.lookup(name) if scope else None
        scope = found.inner() if isinstance(found, Definition) else None
    return found.node if isinstance(found, Definition) else None


def _required(node: ast.ClassDef | ast.FunctionDef) -> str:
    if isinstance(node, ast.ClassDef):
        return ""
    arguments = node.args
    positional = arguments.args[: len(arguments.args) - len(arguments.defaults)]
    pairs = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    needed = [*positional, *(argument for argument, default in pairs if default is None)]
    return " ".join(argument.arg for argument in needed if argument.arg not in ("self", "cls"))
