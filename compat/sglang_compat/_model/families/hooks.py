"""How a model is told which layers to capture."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable

import torch
from torch.nn import Module

from ..._base.errors import refusal
from ..._releases.capture_hooks import needed_release
from ..adapters.prefill import LOGITS_PARAMETERS, logits_arguments
from ..layers import HOOKS
from ..load_errors import refused, summary
from ..protocols import Arguments, Keywords
from .structure import final_norms, layer_stacks, logits_processors

# Some models ignore the list `layers_to_capture`. They capture the input of each layer on which
# their hook sets this flag.
_FLAG = "_is_layer_to_capture"
_HOOK_ERRORS = (AssertionError, AttributeError, IndexError, NotImplementedError, ValueError)


def hook_names(model_class: type, method: str) -> list[str]:
    """The hooks that the class has, with the method's own first. Raises if it has none."""
    names = [f"set_{kind}_layers_to_capture" for kind in HOOKS[method]]
    present = [name for name in names if hasattr(model_class, name)]
    if present:
        return present
    first = needed_release(model_class.__name__)
    remedy = f"Use {first} or later" if first else "Try a newer release, or another architecture"
    message = (
        f"This SGLang has no hook that captures hidden states from {model_class.__name__}. "
        f"{remedy}."
    )
    raise refusal("unsupported", "model_path", message)


def mark_with_any(
    model: Module, hooks: list[str], layers: list[int]
) -> tuple[str, list[int] | None]:
    """Tries each hook in turn. Returns the first that works, and the result of `mark` for it."""
    failures = []
    for hook in hooks:
        try:
            serving_ids = mark(model, hook, layers)
        except _HOOK_ERRORS as error:
            failures.append(f"{hook} raises {summary(error).rstrip('.')}")
            continue
        if not _lacks_needed_flags(model):
            return hook, serving_ids
        failures.append(f"{hook} marks no layer")
    remedy = "Try other layers, or another release"
    raise refused(type(model).__name__, "; ".join(failures), remedy)


def _lacks_needed_flags(model: Module) -> bool:
    """True after an inherited hook has set only the list, for a model that reads only flags."""
    if any(getattr(module, _FLAG, False) for module in model.modules()):
        return False
    return any(_reads_only_flags(stack) for stack in layer_stacks(model))


def _reads_only_flags(stack: Module) -> bool:
    code = getattr(inspect.unwrap(type(stack).forward), "__code__", None)
    if code is None:
        return False
    return _FLAG in code.co_consts and "layers_to_capture" not in code.co_names


def mark(model: Module, hook: str, layers: Iterable[int]) -> list[int] | None:
    """Makes the model capture the outputs of `layers`, in ascending order.

    Returns the ids that a server must give the hook to capture the same, or None if none do.
    """
    ids = sorted(layers)
    call_hook = getattr(model, hook)
    call_hook(list(ids))
    # Most models capture a layer's input, so most hooks add 1 to each id.
    unshifted = [module for module in model.modules() if _stored_ids(module) == ids]
    if not unshifted:
        return ids
    return _mark_after_unshifted_ids(call_hook, unshifted, ids)


def _mark_after_unshifted_ids(
    call_hook: Callable[[list[int]], None], modules: list[Module], ids: list[int]
) -> list[int] | None:
    """The hook has stored `ids` in `modules` without adding 1. Corrects that where it is wrong."""
    next_ids = [layer + 1 for layer in ids]

    # Up to 0.5.21, the text-only Qwen3.5 flags the given layers, which is one too early.
    flagged_too_early = [module for module in modules if _flagged_ids(module) == ids]
    if flagged_too_early:
        for module in flagged_too_early:
            for layer in ids:
                setattr(module.layers[layer], _FLAG, False)  # the hook never clears a flag
        call_hook(list(next_ids))
        return next_ids

    # DeepSeek's hook adds the 1 only if the first id is 1.
    call_hook([1])
    sometimes_shifted = [module for module in modules if _stored_ids(module) == [2]]
    if not sometimes_shifted:
        call_hook(list(ids))  # this model captures after a layer, so the ids were right
        return ids
    call_hook(list(next_ids))
    hook_can_do_it = all(_stored_ids(module) == next_ids for module in sometimes_shifted)
    for module in sometimes_shifted:
        module.layers_to_capture = list(next_ids)
    return next_ids if hook_can_do_it else None


def _stored_ids(module: Module) -> list[int]:
    return list(getattr(module, "layers_to_capture", None) or ())


def _flagged_ids(module: Module) -> list[int]:
    layers = getattr(module, "layers", ())
    return [index for index, layer in enumerate(layers) if getattr(layer, _FLAG, False)]


def capture_last_layer(model: Module) -> None:
    """Appends that output to the captured states that the logits processor gets, in every pass."""
    norms = final_norms(model)
    if not norms:
        problem = "its final norm was not found, so its last layer's output cannot be captured"
        raise refused(type(model).__name__, problem, "Choose layers before the last one")
    recorder = _LastLayerRecorder()
    for norm in norms:
        norm.register_forward_hook(recorder.after_final_norm)
    for processor in logits_processors(model):
        processor.register_forward_pre_hook(recorder.before_logits, with_kwargs=True, prepend=True)


class _LastLayerRecorder:
    def __init__(self) -> None:
        self._output: torch.Tensor | None = None

    def after_final_norm(self, _norm: object, args: Arguments, result: object) -> None:
        # A norm that adds the residual also returns the sum.
        self._output = result[1] if isinstance(result, tuple) else args[0]

    def before_logits(
        self, _processor: object, args: Arguments, kwargs: Keywords
    ) -> tuple[Arguments, Keywords]:
        output = self._output
        self._output = None
        given = logits_arguments(args, kwargs)
        hidden, captured = given["hidden_states"], given.get("aux_hidden_states")
        if given["logits_metadata"].forward_mode.is_idle() or len(hidden) == 0:
            output = hidden  # such a pass may skip the norm, and its rows are only padding
        if output is None or output.shape != hidden.shape:
            return args, kwargs
        output = output.to(hidden.dtype)
        if torch.is_tensor(captured):
            captured = torch.cat([captured, output], dim=-1)
        else:
            captured = [*(captured or ()), output]
        position = LOGITS_PARAMETERS.index("aux_hidden_states")
        if len(args) > position:
            return (*args[:position], captured, *args[position + 1 :]), kwargs
        return args, {**kwargs, "aux_hidden_states": captured}
