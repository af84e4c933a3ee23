"""What made a folder's samples, so that no other model or setting is mixed into it."""

from __future__ import annotations

import math
import statistics
import tempfile
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._model.inputs import text_tokens
from ..sample import dtype_of, read_sample
from ..server import CaptureServer
from ..sinks.folder import path_of
from ..wire import limits_in

_PROBE_TOKENS, _PROBE_VALUES = 7, 64
# Relative. Other hardware or another release rounds differently.
_TOLERANCE, _FLOAT32_TOLERANCE = 0.1, 0.005
_UNNAMED_VERSION = "default"
_IN_A_SAMPLE = ("model", "method", "layers", "weight_version", "weights")
# They change the states, and a short prompt may not show it.
_OPTIONS = ("quantization", "kv_cache_dtype", "json_model_override_args")


class Origin(NamedTuple):
    settings: dict[str, Any]
    probe: list[list[float]]  # a fixed prompt's states: they show what no setting does

    @property
    def bytes_per_token(self) -> int:
        import torch

        values = (len(self.settings["layers"]) + 1) * self.settings["hidden_size"]
        size: int = values * getattr(torch, self.settings["dtype"]).itemsize
        return size + 2 * 8  # input_ids and loss_mask

    def with_settings(self, settings: Mapping[str, Any]) -> Origin:
        return self._replace(settings={**self.settings, **settings})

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
            return f"another model under the same name, {self.settings['model']}"
        return None

    def difference_of_sample(self, metadata: Mapping[str, Any]) -> str | None:
        return _difference(_settings_in(metadata), self.settings)


def origin_of(server: CaptureServer) -> Origin:
    ids = text_tokens(limits_in(server._description), _PROBE_TOKENS)
    with tempfile.TemporaryDirectory() as folder:
        server.store(["probe"], [ids], folder=folder)
        sample = read_sample(path_of(folder, "probe"))
    states, options = sample.tensors["last_hidden"][0], server.info()
    settings = {
        **_settings_in(sample.metadata),
        "hidden_size": states.shape[1],
        "dtype": dtype_of(states),
        **{name: options.get(name) for name in _OPTIONS},
    }
    if "+" in settings["weights"] and settings["weight_version"] == _UNNAMED_VERSION:
        # The digest only counts updates, so another server's may have had other values.
        settings["updates without a weight_version, on server"] = server._description["run_id"]
    probe = states[:, :_PROBE_VALUES].tolist()
    return Origin(settings, [[float(f"{value:.5g}") for value in token] for token in probe])


def _settings_in(metadata: Mapping[str, Any]) -> dict[str, Any]:
    return {name: metadata[name] for name in _IN_A_SAMPLE if name in metadata}


def _difference(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    for name, value in ours.items():
        if value != theirs.get(name, value):
            return f"{name} {value}, not {theirs[name]}"
    return None
