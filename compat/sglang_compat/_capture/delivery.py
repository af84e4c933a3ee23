"""Delivers a prompt's states: to the caller, or as a sample to the sink."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from .._model.protocols import ModelConfig
from .._model.validation.finite import require_finite
from .._serving.layer.scheduler import weight_writes
from .channel import Outbox
from .sample import Sample, as_safetensors, dtype_of, to_buffers
from .sinks import Sink
from .spec import STATES, Description, Spec
from .states import HostStates
from .writer import Receipt, Writer, failed

_METADATA_KEYS = ("method", "layers", "serving_layers", "sglang_version")
# Relative. The same pass in two places differs only by the order of sums, and by padding.
_PROBE_TOLERANCE = 0.25
_THREADS_FOR_CALLERS = 2


class Order(NamedTuple):
    """What the HTTP process asks for."""

    key: str
    to: str  # "probe", "caller" or "sink"
    spec: Spec | None  # with it, the states become a sample
    weight_version: str
    ids: list[int]

    @property
    def wanted(self) -> list[str]:
        return [state for state in STATES if self.spec is None or state in self.spec.features]


class Deliveries:
    def __init__(
        self,
        outbox: Outbox,
        sink: Sink | None,
        timeout: float,
        description: Description,
        probe_states: dict[str, torch.Tensor],
        model_config: ModelConfig,
        checkpoint: str,
    ) -> None:
        """`probe_states` are those of the start-up test's prompt, from the validated path."""
        self._outbox, self._sink, self._description = outbox, sink, description
        self._probe_states, self._model_config = probe_states, model_config
        self._checkpoint = checkpoint
        # Two, so that a stuck store does not stop the callers who get their states back.
        self._to_caller = Writer(_THREADS_FOR_CALLERS)
        self._to_sink = Writer(sink.threads, timeout) if sink else self._to_caller

    def deliver(self, order: Order, states: HostStates) -> None:
        """It returns at once."""
        updates = f"+{weight_writes()}" if weight_writes() else ""
        # Now, since an update changes them.
        model = {"model": self._model_config.model_path, "weights": self._checkpoint + updates}
        writer = self._to_sink if order.to == "sink" else self._to_caller
        job = partial(self._deliver, order, states, model)
        writer.submit(job, partial(self._outbox.send, order.key))

    def refuse(self, order: Order, receipt: Receipt) -> None:
        self._to_caller.submit(lambda _is_late: receipt, partial(self._outbox.send, order.key))

    def _deliver(
        self, order: Order, states: HostStates, model: dict[str, str], is_late: Callable[[], bool]
    ) -> Receipt:
        if torch.get_num_threads() > 1:  # on a CPU, a second team would stall the model's threads
            torch.set_num_threads(1)
        tensors = states.tensors()
        if order.to == "probe":
            return self._compare_with_probe(tensors)
        require_finite(tensors, name_row=False)
        if order.spec is None:
            return {"parts": as_safetensors(tensors, {})}
        sample = self._sample(order, order.spec, tensors, model)
        features = {
            name: {"shape": list(tensor.shape), "dtype": dtype_of(tensor)}
            for name, tensor in sample.tensors.items()
        }
        if order.to == "caller":
            return {"features": features, "parts": to_buffers(sample)}
        if self._sink is None:
            return failed("The node that ran it has no sink. Start every node with the same one.")
        try:
            self._sink.write(sample, order.spec.replace, is_late)
        except FileExistsError:
            if order.spec.skip_existing:
                return {"status": "skipped"}
            raise
        return {"features": features}

    def _compare_with_probe(self, tensors: dict[str, torch.Tensor]) -> Receipt:
        for name, found in tensors.items():
            expected = self._probe_states[name]
            by_layer = (found[0].float() - expected.flatten(1)).view(expected.shape)
            errors = by_layer.norm(dim=-1) / expected.norm(dim=-1).clamp_min(1e-30)
            if not (errors.mean(0) <= _PROBE_TOLERANCE).all():
                return failed(f"the scheduler's {name} differs from a direct forward pass")
        return {"description": self._description}

    def _sample(
        self, order: Order, spec: Spec, states: dict[str, torch.Tensor], model: dict[str, str]
    ) -> Sample:
        metadata: dict[str, Any] = {
            **{name: value for name, value in self._description.items() if name in _METADATA_KEYS},
            **model,
            "weight_version": order.weight_version,
            "features": spec.features,
        }
        available = {**states, "input_ids": torch.tensor([order.ids], device="cpu")}
        tensors = {name: available[feature] for feature, name in spec.features.items()}
        for name, data, shape, dtype in spec.passthrough:
            values = torch.tensor(data, dtype=getattr(torch, dtype), device="cpu")
            tensors[name] = values.view(shape)
        return Sample(spec.sample_id, spec.store_id, spec.gen, tensors, metadata)
