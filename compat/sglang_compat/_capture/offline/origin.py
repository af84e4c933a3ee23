"""What made a folder's samples, so that no other model or setting is mixed into it."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._model.inputs import text_tokens
from ..server import CaptureServer
from ..wire import limits_in

_PROBE_TOKENS, _PROBE_VALUES = 7, 64
# Relative. Other hardware or another release rounds differently.
_TOLERANCE, _FLOAT32_TOLERANCE = 0.1, 0.005
_IN_A_SAMPLE = ("model", "method", "layers", "weight_version")


class Origin(NamedTuple):
    settings: dict[str, Any]
    probe: list[list[float]]  # a fixed prompt's states: one path may hold other weights later

    @property
    def bytes_per_token(self) -> int:
        import torch

        values = (len(self.settings["layers"]) + 1) * self.settings["hidden_size"]
        size: int = values * getattr(torch, self.settings["dtype"]).itemsize
        return size + 2 * 8  # input_ids and loss_mask

    def difference(self, other: Origin) -> str | None:
        """As in "layers [1, 2], not [1, 3]", where the first is this one's."""
        if found := _difference(self.settings, other.settings):
            return found
        errors = (
            math.dist(ours, theirs) / (math.hypot(*ours) or 1)
            for ours, theirs in zip(self.probe, other.probe, strict=True)
        )
        tolerance = _FLOAT32_TOLERANCE if self.settings["dtype"] == "float32" else _TOLERANCE
        if statistics.median(errors) > tolerance:
            return f"other weights under the same name, {self.settings['model']}"
        return None

    def difference_of_sample(self, metadata: Mapping[str, Any]) -> str | None:
        return _difference({name: metadata.get(name) for name in _IN_A_SAMPLE}, self.settings)


def origin_of(server: CaptureServer) -> Origin:
    import torch

    description, now = server._description, server.request("/model_info")
    settings = {
        "model": now["model_path"],
        "weight_version": str(now.get("weight_version")),
        "method": description["method"],
        "layers": description["layers"],
        "hidden_size": description["hidden_size"],
        "dtype": description["dtype"],
    }
    ids = text_tokens(limits_in(description), _PROBE_TOKENS)
    states = server.capture(torch.tensor([ids])).last_hidden[0, :, :_PROBE_VALUES]
    return Origin(settings, [[float(f"{v:.5g}") for v in token] for token in states.tolist()])


def _difference(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    for name, value in ours.items():
        if value != theirs.get(name, value):
            return f"{name} {value}, not {theirs[name]}"
    return None
