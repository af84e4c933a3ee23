"""Which weights a loaded model takes. Its checkpoint answers first, and else its own loader."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch

from ..._base.errors import CompatError, refusal
from ..._client.updates import checkpoints
from ..._client.updates.checkpoints import Checkpoint, Weight, Weights
from ..._model.dry_run import Use, dry_run
from ..._model.load_errors import summary
from ..._model.protocols import Runner
from ..._runtime.resolution import lookup_in

Gather = Callable[[Any], list[Any]]  # one value from each rank that a call reaches


class LoadedWeights:
    def __init__(self, runner: Runner) -> None:
        """Call it when the model has loaded: its folder may be deleted or overwritten later."""
        self.runner, self._option = runner, lookup_in(runner.server_args)
        config, checkpoint = runner.model_config, None
        with suppress(CompatError):  # with load_format="dummy", the files need not be whole
            cache = self._option("download_dir")
            checkpoint = checkpoints.read(config.model_path, config.revision, cache, download=False)
        ties_head = bool(getattr(config.hf_text_config, "tie_word_embeddings", False))
        checkpoint = checkpoint or Checkpoint({})
        self.checkpoint = checkpoint._replace(ties_head=checkpoint.ties_head or ties_head)
        self._accepted: set[tuple[str, Weight]] = set()
        self._nan_at_first: set[str] | None = None
        # Then the checkpoint's dtypes are not those of the model.
        dtypes = {weight.dtype for weight in self.checkpoint.weights.values()}
        has_narrow_weights = any(p.element_size() == 1 for p in runner.model.parameters())
        self._quantises_at_load = has_narrow_weights and not any(
            "8" in d or "int32" in d for d in dtypes
        )

    @property
    def model(self) -> Any:
        return self.runner.model

    def load(self, pairs: list[tuple[str, torch.Tensor]], **options: object) -> None:
        with self._scope():
            self.model.load_weights(pairs, **options)

    def _scope(self) -> AbstractContextManager[object]:
        """From 1.0.1, a loader reads its model's settings from the context."""
        return getattr(self.runner, "weight_update_scope", nullcontext)()

    def new_nan(self) -> set[str]:
        """The parameters that have got NaN since the first call. Unused ones may always hold it."""
        tensors = {name: parameter.data for name, parameter in self.model.named_parameters()}
        names = {name for name, tensor in tensors.items() if _has_nan(tensor)}
        if self._nan_at_first is None:
            self._nan_at_first = names
        return names - self._nan_at_first

    def open_questions(self, weights: Weights) -> Weights:
        """Refuses what contradicts the checkpoint. Returns what only the loader can tell."""
        # On some GPUs the model repacks its scales, and trainers send them in that form.
        known = self.checkpoint.weights
        repacked = {
            n
            for n in weights
            if "scale" in n and "int" in weights[n].dtype and known.get(n) != weights[n]
        }
        unknown = self.checkpoint.check_known({n: weights[n] for n in weights if n not in repacked})
        names = weights if self._quantises_at_load else [*unknown, *repacked]
        return {n: weights[n] for n in names if (n, weights[n]) not in self._accepted}

    def ask_loader(self, weights: Weights, gather: Gather) -> list[str]:
        """Refuses what the loader would get wrong. Returns the names that it would ignore."""
        ignored = []
        for name, uses in self._uses(weights, gather).items():
            if any(use.is_taken for use in uses):
                _check_uses(name, weights[name], uses)
            elif name not in self.checkpoint.weights and not self.checkpoint.may_skip(name):
                ignored.append(name)
                continue
            self._accepted.add((name, weights[name]))
        return ignored

    def missing_from(self, weights: Weights, gather: Gather) -> list[str]:
        """What a checkpoint lacks to be whole. It may have another layout than the first one."""
        known = self.checkpoint.weights
        absent = {name: known[name] for name in self.checkpoint.missing_from(weights)}
        if known and (not absent or self._has_stages):
            return list(absent)
        others = {name: weight for name, weight in weights.items() if name not in known}
        filled = {
            t for uses in self._uses(others, gather).values() for u in uses for t in u.targets
        }
        if not known:
            own = (name for name, _ in self.model.named_parameters() if name.endswith(".weight"))
            return [] if self._has_stages else [name for name in own if name not in filled]
        return [
            name
            for name, uses in self._uses(absent, gather).items()
            if any(use.is_taken and not (use.targets and use.targets <= filled) for use in uses)
        ]

    @property
    def _has_stages(self) -> bool:
        return bool(self._option("pp_size") != 1)

    def _uses(self, weights: Weights, gather: Gather) -> dict[str, list[Use]]:
        """By name, from every rank: each holds only some of the experts."""
        if self._has_stages:  # they cannot ask each other, so only the checkpoint decides
            is_taken = not self.checkpoint.weights
            return {name: [Use(is_taken, parts=None)] for name in weights}
        own: dict[str, Use] | CompatError
        try:
            own = self._dry_run(weights)
        except CompatError as error:
            own = error
        uses: dict[str, list[Use]] = {}
        for of_a_rank in gather(own):
            if isinstance(of_a_rank, CompatError):
                raise of_a_rank
            for name, use in of_a_rank.items():
                uses.setdefault(name, []).append(use)
        return {name: uses[name] for name in weights}

    def _dry_run(self, weights: Weights) -> dict[str, Use]:
        names = list(weights)
        try:
            with self._scope():
                return dry_run(self.model, weights) if weights else {}
        except Exception as error:
            if len(names) > 1:  # in halves, to find the name
                first, second = names[: len(names) // 2], names[len(names) // 2 :]
                return {
                    **self._dry_run({name: weights[name] for name in first}),
                    **self._dry_run({name: weights[name] for name in second}),
                }
            if isinstance(error, KeyError):
                raise checkpoints.unknown_weights(names, self.checkpoint.weights) from None
            message = (
                f"The model cannot load {names[0]} of the shape {list(weights[names[0]].shape)}. "
                f"{summary(error)} Give the whole weight, as it is in the checkpoint."
            )
            raise refusal("invalid", names[0], message) from None


def _has_nan(tensor: torch.Tensor) -> bool:
    is_plain = type(tensor) is torch.Tensor and not tensor.is_meta and tensor.numel() > 0
    is_wide = tensor.is_floating_point() and tensor.element_size() > 1
    return is_plain and is_wide and bool(tensor.amax().isnan())


def _check_uses(name: str, weight: Weight, uses: list[Use]) -> None:
    if dtype := next(filter(None, (use.rounded_to for use in uses)), None):
        message = (
            f"{name} is {weight.dtype}, and the server holds it as {dtype}. SGLang would cast it "
            "and keep the old scales. Start the server from a quantised checkpoint, and send "
            "weights and scales in that form."
        )
        raise refusal("invalid", name, message)
    if any(use.parts is None for use in uses):
        return
    parts = {part for use in uses for part in use.parts or ()}
    read, size = sum(math.prod(part.shape) for part in parts), math.prod(weight.shape)
    if parts and read < size:
        message = (
            f"{name} has the shape {list(weight.shape)}, and the model would read only {read} of "
            f"its {size} values. Give the weight in the checkpoint's layout, without padding."
        )
        raise refusal("invalid", name, message)
