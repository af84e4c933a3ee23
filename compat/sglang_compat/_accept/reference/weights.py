"""A draft's tensors, each of which the reference must use."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import torch
from torch.nn import functional

from ..._base.errors import CompatError, refusal
from ..._client.updates.checkpoints import first_of

Function: TypeAlias = "Callable[[torch.Tensor], torch.Tensor]"
EMBEDDING, HEAD = "embed_tokens.weight", "lm_head.weight"
# Neither changes a proposal. `t2d` selects the labels in training, and DSpark's confidence head
# only tells a server how many of the proposals are worth checking.
_NOT_FOR_PROPOSALS = ("t2d", "confidence_head.")


class Weights:
    """Gives the parts of a model, which compute in float32."""

    def __init__(
        self,
        own: Mapping[str, torch.Tensor],
        of_target: Mapping[str, torch.Tensor],
        config: Mapping[str, Any],
        device: torch.device,
    ) -> None:
        self.device = device
        self._own = own
        self._tensors = {**of_target, **own}
        self._epsilon = config.get("rms_norm_eps", 1e-6)
        self._unused = {name for name in own if not name.startswith(_NOT_FOR_PROPOSALS)}

    def __contains__(self, name: str) -> bool:
        return name in self._own

    def take(self, name: str, *shape: int | None) -> torch.Tensor:
        """In its stored dtype. A size of None may be anything."""
        if name not in self._tensors:
            raise _invalid(f"The draft has no weight {name}, though its config needs one.")
        tensor = self._tensors[name]
        sizes = zip(shape, tensor.shape, strict=False)
        if tensor.dim() != len(shape) or any(want not in (None, size) for want, size in sizes):
            owner = "draft" if name in self else "target"
            needed = ", ".join("any" if size is None else str(size) for size in shape)
            raise _invalid(
                f"The {owner}'s {name} has the shape {list(tensor.shape)}, but the draft's config "
                f"and the target need [{needed}]."
            )
        self._unused.discard(name)
        return tensor.to(self.device)

    def linear(self, name: str, outputs: int | None, inputs: int | None) -> Function:
        weight = self.take(f"{name}.weight", outputs, inputs).float()
        has_bias = f"{name}.bias" in self
        bias = self.take(f"{name}.bias", outputs).float() if has_bias else None
        return partial(functional.linear, weight=weight, bias=bias)

    def norm(self, name: str, width: int) -> Function:
        weight = self.take(f"{name}.weight", width).float()
        return lambda states: functional.rms_norm(states, (width,), weight, self._epsilon)

    def embedding(self, name: str, width: int | None) -> Function:
        table = self.take(name, None, width)
        return lambda tokens: table[tokens].float()

    def refuse_unused(self) -> None:
        if self._unused:
            message = (
                f"Nothing would use the draft's {first_of(sorted(self._unused))}. Either its "
                "config lacks a setting, or draft verify does not know this kind of draft."
            )
            raise refusal("invalid", "draft", message)


def _invalid(problem: str) -> CompatError:
    remedy = "Check that the weights, the config and the target belong together."
    return refusal("invalid", "draft", f"{problem} {remedy}")
