"""Delivers a prompt's states: as bytes to the caller, or as a sample to the sink."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection
from typing import NamedTuple

import torch
from safetensors.torch import save

from .._base.errors import refusal
from .._model.protocols import ModelConfig
from .._model.validation.finite import require_finite
from .sample import Sample
from .sinks import Sink
from .spec import STATES, Description, Spec, parse_spec
from .states import HostStates
from .writer import Job, Receipt, Writer

_METADATA_KEYS = ("method", "layers", "serving_layers", "sglang_version")
# Relative. The same pass in two places differs only by the order of sums, and by padding.
_PROBE_TOLERANCE = 0.25


class Delivery(NamedTuple):
    """How one prompt's states reach their destination."""

    wanted: Collection[str]  # "aux", "last_hidden" or both
    writer: Writer
    job_for: Callable[[HostStates], Job]


class Deliveries:
    def __init__(
        self,
        sink: Sink | None,
        timeout: float,
        description: Description,
        probe_states: dict[str, torch.Tensor],
        model_config: ModelConfig,
    ) -> None:
        """`probe_states` are those of the start-up test's prompt, from the validated path."""
        self._sink, self._description, self._probe_states = sink, description, probe_states
        self._model_config = model_config
        # Two, so that a stuck store does not stop the callers who get their states back.
        self._to_sink, self._to_caller = Writer(timeout), Writer(float("inf"))

    def to(self, destination: str) -> Delivery:
        """`destination` is JSON. It is checked again, since any client can set `custom_params`."""
        given = json.loads(destination)
        if given["to"] == "probe":
            return Delivery(
                STATES, self._to_caller, lambda states: _reply_job(self._compare_with_probe, states)
            )
        if given["to"] == "caller":
            return Delivery(STATES, self._to_caller, lambda states: _reply_job(_as_bytes, states))
        spec, sink = parse_spec(given["spec"]), self._sink
        if sink is None:
            message = (
                "This server has no sink for named samples. Start it with --spec-capture-sink, "
                "or with Mooncake's variables."
            )
            raise refusal("unsupported", "sink", message)
        return Delivery(
            spec.features, self._to_sink, lambda states: self._sink_job(sink, spec, states)
        )

    def _compare_with_probe(self, states: HostStates) -> Receipt:
        for name, found in states.tensors().items():
            expected = self._probe_states[name]
            by_layer = (found[0].float() - expected.flatten(1)).view(expected.shape)
            errors = by_layer.norm(dim=-1) / expected.norm(dim=-1).clamp_min(1e-30)
            if not (errors.mean(0) <= _PROBE_TOLERANCE).all():
                return {"error": f"the scheduler's {name} differs from a direct forward pass"}
        return {"description": self._description}

    def _sink_job(self, sink: Sink, spec: Spec, states: HostStates) -> Job:
        metadata = {n: value for n, value in self._description.items() if n in _METADATA_KEYS}
        metadata["model"] = self._model_config.model_path  # an update from disk changes it
        metadata["features"] = spec.features
        sample = Sample(spec.sample_id, spec.store_id, spec.gen, {}, metadata)

        def deliver(is_late: Callable[[], bool]) -> Receipt:
            for state, tensor in _finite_tensors(states).items():
                sample.tensors[spec.features[state]] = tensor
            for name, data, shape, dtype in spec.passthrough:
                values = torch.tensor(data, dtype=getattr(torch, dtype), device="cpu")
                sample.tensors[name] = values.reshape(shape)
            features = {
                name: {"shape": list(t.shape), "dtype": str(t.dtype).removeprefix("torch.")}
                for name, t in sample.tensors.items()
            }
            sink.write(sample, spec.replace, is_late)
            return {"features": features}

        return Job(deliver)


def _as_bytes(states: HostStates) -> Receipt:
    return {"bytes": save(_finite_tensors(states))}


def _finite_tensors(states: HostStates) -> dict[str, torch.Tensor]:
    """On a writer's thread, and in host memory, so that the scheduler spends nothing on it."""
    tensors = states.tensors()
    require_finite(tensors, name_row=False)
    return tensors


def _reply_job(deliver: Callable[[HostStates], Receipt], states: HostStates) -> Job:
    return Job(lambda _is_late: deliver(states))
