"""Short passes at load, which find a model that captures wrongly before it is trained against."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from ..._runtime.inspection import replaced
from ..adapters.prefill import Prefill, States
from ..errors import refused
from ..inputs import Limits
from .weights import BY_TOKEN

_GRAPH_RUNNERS = ("piecewise_cuda_graph_runner", "prefill_cuda_graph_runner")
_TOLERANCE = 0.05  # relative, and well above the rounding of bfloat16


def check(prefill: Prefill, limits: Limits, layers: Sequence[int], unfilled: list[str]) -> None:
    """The first pass also finds states of the wrong width."""
    name = type(prefill.runner.model).__name__
    tokens = min(4, limits.context, limits.tokens)
    probe, other = (list(range(start, start + tokens)) for start in (1, 5))
    passes = (prefill.run([ids], logits=False) for ids in (probe, other, probe))
    first, _, again = (states.aux.float().clone() for states in passes)
    if (first - again).norm() > _TOLERANCE * first.norm():
        raise refused(name, "it carries state from one pass to the next")

    states, entering = _pass_with_layer_inputs(prefill, probe, layers)
    # The mark of a matrix that has a row per token is in a row that the probe does not touch.
    spoilt = states.last_hidden.isnan().any() or any(w.endswith(BY_TOKEN) for w in unfilled)
    if spoilt and unfilled:
        problem = f"SGLang found no values for {len(unfilled)} weight(s), such as {unfilled[0]}"
        raise refused(name, problem, "Check that the checkpoint is whole, and fits its config")
    if spoilt:
        raise refused(name, "its states are NaN", "Check the checkpoint, or give a wider dtype")
    for layer, captured in zip(sorted(layers), states.aux.unbind(1), strict=True):
        if entering[layer] and all(_differs(captured, seen) for seen in entering[layer]):
            raise refused(name, f"what this SGLang captures for layer {layer} is not its output")


def _pass_with_layer_inputs(
    prefill: Prefill, ids: list[int], layers: Sequence[int]
) -> tuple[States, dict[int, list[torch.Tensor]]]:
    """A layer's output is what the next one normalises, however the model carries its residual.

    A layer gets no entry where that cannot be seen, as under a fused kernel.
    """
    runner = prefill.runner
    entering: dict[int, list[torch.Tensor]] = {layer: [] for layer in layers}
    size = len(ids) * runner.model_config.hf_text_config.hidden_size

    def record(layer: int, norm: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        parts = [part for part in (*args[:2], kwargs.get("residual")) if part is not None]
        if args and all(torch.is_tensor(part) and part.numel() == size for part in parts):
            entering[layer].append(torch.stack([p.reshape(len(ids), -1) for p in parts]).sum(0))

    with ExitStack() as stack:
        for name, module in runner.model.named_modules():
            for layer in layers:
                if f".{name}".endswith(f".layers.{layer + 1}.input_layernorm"):
                    hook = partial(record, layer)
                    stack.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
        for name in _GRAPH_RUNNERS:  # a graph is replayed without its hooks
            if getattr(runner, name, None) is not None:
                stack.enter_context(replaced(runner, name, None))
        return prefill.run([ids], logits=False), entering


def _differs(captured: torch.Tensor, expected: torch.Tensor) -> bool:
    """Token by token, since a real model's first token dwarfs the others."""
    distance = (captured.float() - expected.float()).norm(dim=-1)
    return bool((distance > _TOLERANCE * expected.float().norm(dim=-1)).any())
