"""Builds a `ModelRunner` that is ready for a pass, and clears what SGLang keeps of it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch

from .._model.parallel import split_of
from .._model.protocols import ModelConfig, Runner
from .._model.safe_options import keep_fusion_off
from .._runtime.inspection import call, choose, parameters, taken_by
from .._runtime.resolution import lookup_in
from .._runtime.symbols import imported, optional, sglang
from .groups import Groups

# The scheduler calls these before it builds a runner; without them the backend options are ignored.
_KERNEL_CHOICES = (
    "layers.moe.utils.initialize_moe_config",
    "layers.quantization.fp8_utils.initialize_fp8_gemm_config",
    "layers.quantization.fp4_utils.initialize_fp4_gemm_config",
    "layers.quantization.unquant.initialize_bf16_gemm_config",
)
_EXECUTION = "configs.model_execution"
_PRECOMPILE = "SGLANG_JIT_DEEPGEMM_PRECOMPILE"
_START_UP = ("alloc_memory_pool", "init_attention_backends", "init_cuda_graphs")
# Caches of tensors that would outlive the model, or be handed to the next one.
_CACHES = (
    "layers.rotary_embedding.factory._ROPE_DICT",
    "model_executor.input_buffers._forward_input_buffer_pool",
)


class Builder:
    """Inspects the release and reads the model's config. No weights load before `build`."""

    def __init__(self, server_args: object, groups: Groups) -> None:
        self._args, self._groups = server_args, groups
        self._runner_class = sglang("model_executor.model_runner.ModelRunner")
        declared = parameters(self._runner_class)
        self._bootstrap = optional("distributed.bootstrap.init_parallel_runtime")
        has_spawn_ranks = self._bootstrap and optional("runtime_context.SpawnRanks")
        self._ranks = choose(
            "building",
            {
                self._ranks_as_keywords: "tp_rank" in declared,
                self._ranks_as_state: "ps" in declared,
                self._ranks_as_published: has_spawn_ranks,
            },
        )
        if hasattr(server_args, "resolve_once"):
            server_args.resolve_once()
        keep_fusion_off(server_args)
        self.option = lookup_in(server_args)
        self._split = split_of(self.option, groups.rank, groups.size)
        # A server numbers its attention groups as it would number replicas.
        self._dp_rank = self._split.attention_group if self._split.attention_groups > 1 else None
        kind = self.option("device")
        index = None if kind == "cpu" else torch.get_device_module(kind).current_device()
        self.device = torch.device(kind, index)
        self._gpu_id = groups.rank if index is None else index
        self._keywords = {
            "server_args": server_args,
            "mem_fraction_static": self.option("mem_fraction_static"),
            "gpu_id": self._gpu_id,
            "nccl_port": 0,  # unused: the default group always exists already
            **self._ranks(),
        }
        taken_by("building", self._runner_class, {**self._keywords, "model_config": None})
        config_class = sglang("configs.model_config.ModelConfig")
        self.model_config: ModelConfig = config_class.from_server_args(server_args)

    def _common_ranks(self) -> dict[str, int | None]:
        return {
            "tp_rank": self._split.rank,
            "tp_size": self._split.size,
            "moe_ep_rank": self._split.expert_group,
            "moe_ep_size": self._split.expert_groups,
            "dp_rank": self._dp_rank,
        }

    def _ranks_as_keywords(self) -> dict[str, object]:
        unused = {"pp_rank": 0, "pp_size": 1, "attn_cp_rank": 0, "moe_dp_rank": 0}
        return {**self._common_ranks(), **unused}

    def _ranks_as_state(self) -> dict[str, object]:
        if hasattr(self._args, "resolve_once"):
            sglang("runtime_context.publish")(self._args, role="scheduler")
        state = sglang("distributed.parallel_state_wrapper.ParallelState")
        attention = {
            "attn_tp_rank": self._split.attention_rank,
            "attn_tp_size": self._split.attention_size,
            "attn_dp_rank": self._split.attention_group,
            "attn_dp_size": self._split.attention_groups,
            "dp_size": self._split.attention_groups,
        }
        return {"ps": state.trivial(**self._common_ranks(), **attention, gpu_id=self._gpu_id)}

    def _ranks_as_published(self) -> dict[str, object]:
        ranks = sglang("runtime_context.SpawnRanks")(
            world_rank=self._split.rank, dp_rank=self._dp_rank, gpu_id=self._gpu_id
        )
        sglang("runtime_context.publish")(self._args, role="scheduler", ranks=ranks)
        return {}

    def build(
        self, on_model: Callable[[torch.nn.Module], None], on_attention: Callable[[Runner], None]
    ) -> Runner:
        """The callbacks get the loaded model, and the runner once it has its attention backend.

        Both come before any graph is captured.
        """
        groups, device, kind = self._groups, self.device, self.device.type
        builds_groups = self._ranks != self._ranks_as_published

        class TargetRunner(self._runner_class):  # type: ignore[name-defined,misc]
            def init_torch_distributed(self) -> object:
                with groups.block_as_world(device) if builds_groups else nullcontext():
                    return super().init_torch_distributed()

            def load_model(self) -> None:
                super().load_model()
                on_model(self.model)

            def init_attention_backend(self) -> None:
                super().init_attention_backend()
                on_attention(self)

            def init_attention_backends(self) -> None:
                super().init_attention_backends()
                on_attention(self)

        # One GPU would compile 65,536 sizes of each FP8 product while the other ranks wait.
        deep_gemm = imported("layers.deep_gemm_wrapper.compile_utils")
        if deep_gemm is not None and _PRECOMPILE not in os.environ:
            vars(deep_gemm)["_ENABLE_JIT_DEEPGEMM_PRECOMPILE"] = False
        for path in _KERNEL_CHOICES:
            if initialise := optional(path):
                call("building", initialise, server_args=self._args)
        if not builds_groups:
            with groups.block_as_world(device):
                call("building", self._bootstrap, server_args=self._args, device=kind, dist_port=0)
            sglang("distributed.bootstrap.init_layer_runtime")(model_config=self.model_config)
        with self._as_target_model():
            runner: Runner = call(
                "building", TargetRunner, model_config=self.model_config, **self._keywords
            )
            # Up to 0.5.13 the constructor does all of this itself.
            if hasattr(runner, _START_UP[0]):
                for step in _START_UP:
                    getattr(runner, step)()
        return runner

    def _as_target_model(self) -> AbstractContextManager[object]:
        install = optional("runtime_context.install_model_execution_configs")
        if install is None:
            return nullcontext()
        role = sglang(f"{_EXECUTION}.ModelRole").TARGET
        install(sglang(f"{_EXECUTION}.resolve_model_execution_configs")({role: self.model_config}))
        scope: AbstractContextManager[object] = sglang(f"{_EXECUTION}.model_role_scope")(role)
        return scope


def forget_model() -> None:
    _free_attention_workspaces()
    for path in _CACHES:
        if cache := optional(path):
            cache.clear()
    if hasattr(experts := optional("eplb.expert_location"), "_global_expert_location_metadata"):
        experts._global_expert_location_metadata = None
    # Loading edits the model's config in place, and SGLang would hand that copy out again.
    get_config = optional("configs.model_config.get_config")
    if hasattr(get_config, "cache_clear"):
        get_config.cache_clear()
    if reset := optional("runtime_context.reset_context"):
        reset()
    # Deterministic inference replaces torch's matrix products, the trainer's too.
    invariant = imported("batch_invariant_ops.batch_invariant_ops")
    if invariant is not None and invariant.is_batch_invariant_mode_enabled():
        invariant.disable_batch_invariant_mode()


def _free_attention_workspaces() -> None:
    """FlashInfer's, for one, has 384 MB. A backend makes a new one where it finds None."""
    for name, module in list(sys.modules.items()):
        if name.startswith("sglang.srt.layers.attention."):
            for attribute, value in list(vars(module).items()):
                if attribute.endswith("workspace_buffer") and isinstance(value, torch.Tensor):
                    setattr(module, attribute, None)
