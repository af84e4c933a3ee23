"""How far a target's states are from the reference, how far they may be, and the report."""

from __future__ import annotations

import json
import math
from typing import NamedTuple

import torch

from ..._model.validation.probe import relative_errors


class Row(NamedTuple):
    """The states of one sequence, as [tokens, width] on the CPU."""

    layers: dict[int, torch.Tensor]
    last_hidden: torch.Tensor
    logits: torch.Tensor


class Result(NamedTuple):
    name: str
    error: float
    tolerance: float
    closer_to: int | None = None  # a neighbouring layer that the states match better

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance and self.closer_to is None


def tolerance_of(dtype: torch.dtype, device: torch.device, quantised: bool) -> float:
    if quantised:
        return 0.15
    if dtype == torch.float32:
        return 1e-4 if device.type == "cpu" else 5e-3  # GPU attention kernels multiply in TF32
    return 0.01 if dtype == torch.float16 else 0.05


def compare(captured: list[Row], reference: list[Row], tolerance: float) -> list[Result]:
    """`reference` also holds the neighbours of the captured layers.

    Deep in a large model, neighbours can be within the tolerance of each other.
    """
    pairs = list(zip(captured, reference, strict=True))
    results = []
    for layer in captured[0].layers:
        errors = {
            other: max(_error(ours.layers[layer], theirs.layers[other]) for ours, theirs in pairs)
            for other in (layer, layer - 1, layer + 1)
            if other in reference[0].layers
        }
        best = min(errors, key=errors.__getitem__)
        is_other = errors[best] < errors[layer] / 2
        results.append(
            Result(f"layer {layer}", errors[layer], tolerance, best if is_other else None)
        )
    for name in ("last_hidden", "logits"):
        error = max(_error(getattr(ours, name), getattr(theirs, name)) for ours, theirs in pairs)
        results.append(Result(name, error, tolerance))
    return results


def _error(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    """The mean of the tokens' relative errors. One norm for all would see only the first token."""
    if ours.shape != theirs.shape:
        return math.inf
    error = float(relative_errors(ours.float(), theirs.float()).mean())
    return math.inf if math.isnan(error) else error


class Report(NamedTuple):
    setup: dict[str, object]
    results: list[Result]
    notes: list[str]

    @property
    def ok(self) -> bool:
        return all(result.ok for result in self.results)

    def as_json(self) -> str:
        results = []
        for result in self.results:
            error = result.error if math.isfinite(result.error) else None
            results.append({**result._asdict(), "error": error, "ok": result.ok})
        return json.dumps(
            {"ok": self.ok, **self.setup, "results": results, "notes": self.notes}, indent=2
        )

    def as_text(self) -> str:
        lines = [f"{name}: {value}" for name, value in self.setup.items() if value is not None]
        lines += ["", f"{'':12}{'error':>9}{'tolerance':>11}"]
        for result in self.results:
            verdict = "ok" if result.ok else "MISMATCH"
            if result.closer_to is not None:
                verdict += f": these are the states of layer {result.closer_to}"
            lines.append(f"{result.name:12}{result.error:9.1e}{result.tolerance:11.0e}  {verdict}")
        lines += ["", *(f"note: {note}" for note in self.notes)]
        lines.append(
            "The target matches Transformers."
            if self.ok
            else "The target does NOT match Transformers. Do not train on it. "
            "Try another --attention-backend or release."
        )
        return "\n".join(lines)
