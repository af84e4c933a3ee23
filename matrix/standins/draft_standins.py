"""Lets SGLang's own speculative workers run on a CPU, with `attention_backend="triton"`.

SGLang's Triton kernels are interpreted, and `draft_kernels` has the others. Each module is changed
as it is imported, in this process and in all that it starts.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from cpu_standins import DRAFTS_VARIABLE

_Change = Callable[[Any], None]
_CHANGES: dict[str, list[_Change]] = {}
# With another value for one of these, the real attention kernel runs.
_PLAIN_ATTENTION = {
    "logit_cap": 0,
    "skip_prefix_custom_mask": True,
    "sinks": None,
    "xai_temperature_len": -1,
    "k_scale": 1,
    "v_scale": 1,
    "lse_extend": None,
    "lse_out": None,
    "skip_prefix": False,
    "skip_extend": False,
    "score_mod": None,
    "block_boundaries": None,
    "gate_sink": None,
}


def install() -> None:
    """Call this before Triton or SGLang is imported."""
    if any(isinstance(finder, _ChangedModules) for finder in sys.meta_path):
        return
    if "triton" in sys.modules:
        raise RuntimeError("Triton is already imported. Install the stand-ins for drafts earlier.")
    os.environ.update({DRAFTS_VARIABLE: "1", "TRITON_INTERPRET": "1"})
    # Behind the finders that only watch imports, which would not be asked after this one.
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _ChangedModules())


class _ChangedModules:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _CHANGES else None
        if spec is not None and spec.origin is not None:
            spec.loader = _ChangingLoader(name, spec.origin)
        return spec


class _ChangingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        for change in _CHANGES[self.name]:
            change(module)


def _after_import(*modules: str) -> Callable[[_Change], _Change]:
    """A release has only some of the modules."""

    def register(change: _Change) -> _Change:
        for module in modules:
            _CHANGES.setdefault(f"sglang.{module}", []).append(change)
        return change

    return register


@_after_import(
    "srt.speculative.build_eagle_tree",
    "srt.speculative.eagle_utils",
    "srt.speculative.eagle_info",
    "kernels.ops.speculative.spec_tree",
)
def _supply_tree_kernels(module: Any) -> None:
    import draft_kernels

    def verify(**named: Any) -> tuple[Any, ...]:
        named = {name.replace("retrive", "retrieve"): value for name, value in named.items()}
        results = named["predicts"], named["accept_index"], named["accept_token_num"]
        tree = named["retrieve_index"], named["retrieve_next_token"], named["retrieve_next_sibling"]
        draft_kernels.verify_tree(*results, named["candidates"], *tree, named["target_predict"])
        return results

    module.sgl_build_tree_kernel_efficient = draft_kernels.build_tree
    module.sgl_build_tree_kernel_efficient_cpu = draft_kernels.build_tree
    module.verify_tree_greedy = module.verify_tree_greedy_func = verify


@_after_import("srt.speculative.eagle_utils")
def _ask_for_the_mask_of_a_gpu(module: Any) -> None:
    """From 0.5.16 a CPU gets a smaller mask, which only its AMX attention can read."""
    if hasattr(module, "default_tree_mask_mode"):
        module.default_tree_mask_mode = lambda: module.TreeMaskMode.FULL_MASK


@_after_import(
    "srt.speculative.eagle_info_v2",
    "srt.speculative.triton_ops.cache_locs",
    "srt.speculative.eagle_worker_common",
    "srt.speculative.spec_utils",
    "srt.mem_cache.allocation",
    "kernels.ops.speculative.cache_locs",
    "kernels.ops.speculative.eagle",
    "kernels.ops.kvcache.cache_move",
)
def _choose_triton_kernels(module: Any) -> None:
    """These modules have a Triton kernel for a GPU, and a compiled one or none for a CPU."""
    module._is_cpu = False
    if module.__name__.endswith(("cache_locs", "eagle_info_v2")):
        module._is_cuda = True


@_after_import("srt.speculative.spec_utils")
def _assign_slots_on_any_device(module: Any) -> None:
    """In 0.5.5 this function skips its Triton kernel on a CPU, and the text goes wrong."""
    assign = getattr(module, "assign_req_to_token_pool_func", None)
    if assign and "_is_cuda" in assign.__code__.co_names:
        module._is_cuda = True


@_after_import(
    "srt.layers.attention.triton_ops.extend_attention",
    "srt.layers.attention.triton_ops.decode_attention",
    "kernels.ops.attention.extend_attention",
    "kernels.ops.attention.decode_attention",
)
def _speed_up_attention(module: Any) -> None:
    """The interpreter takes ten times as long for these two kernels."""
    import draft_kernels

    name = module.__name__.rpartition(".")[2]
    kernel, stand_in = getattr(module, f"{name}_fwd"), getattr(draft_kernels, name)
    signature, needed = inspect.signature(kernel), inspect.signature(stand_in).parameters

    @functools.wraps(kernel)
    def attention(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        given = call.arguments
        if any(given.get(key) not in (None, plain) for key, plain in _PLAIN_ATTENTION.items()):
            return kernel(*args, **kwargs)
        return stand_in(**{key: given[key] for key in needed})

    setattr(module, f"{name}_fwd", attention)


@_after_import("srt.speculative.eagle_utils", "srt.speculative.spec_utils")
def _supply_top_k(module: Any) -> None:
    """The oldest releases import their own torch function everywhere but here."""
    if not hasattr(module, "fast_topk"):
        module.fast_topk = getattr(sys.modules["sglang.srt.utils"], "fast_topk", None)


@_after_import("srt.models.dflash")
def _choose_unfused_rope(module: Any) -> None:
    """The fused kernel multiplies in bfloat16, which the interpreter silently gets wrong."""
    module.DFlashAttention.use_table_qk_norm_rope = property(lambda _: False, lambda *_: None)


@_after_import("srt.utils", "srt.utils.common")
def _cache_no_kernels(module: Any) -> None:
    """An interpreted kernel has no compiled form to keep."""
    module.CachedKernel = lambda kernel, key: kernel


@_after_import("srt.speculative.spec_info")
def _ignore_streams(module: Any) -> None:
    """These calls order the work of a GPU, and compute nothing."""
    import torch

    torch.cuda.synchronize = lambda device=None: None
    torch.Tensor.record_stream = lambda tensor, stream: None


@_after_import(
    "srt.speculative.eagle_utils", "srt.speculative.eagle_info", "srt.speculative.spec_utils"
)
def _make_tensors_on_the_cpu(module: Any) -> None:
    """Up to 0.5.15 these modules write `device="cuda"`, whatever the device is."""
    module.torch = _TorchOnCpu("torch")


class _TorchOnCpu(ModuleType):
    def __getattr__(self, name: str) -> Any:
        value = getattr(sys.modules["torch"], name)
        if name not in ("arange", "empty", "full", "tensor", "zeros"):
            return value
        return lambda *args, **kwargs: value(*args, **{**kwargs, "device": "cpu"})


@_after_import("srt.arg_groups.speculative_hook")
def _let_dflash_accept_a_cpu(module: Any) -> None:
    """From 0.5.16 the check of DFlash's options compares the device's name with "cuda"."""
    if check := getattr(module, "_handle_dflash", None):
        constants = ("cpu" if value == "cuda" else value for value in check.__code__.co_consts)
        check.__code__ = check.__code__.replace(co_consts=tuple(constants))
