"""Loads the target, captures, closes it, and then does the same with Transformers."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
import transformers

from ..._base.errors import CompatError, refusal
from ..._model import layers as layer_rules
from ..._releases import get_release
from .. import trainer_state
from ..target import Target, checked_path, load_target
from . import reference
from .comparison import Report, Row, compare, tolerance_of
from .depth import first_layers
from .output import any_error_as_a_refusal, stdout_to_stderr, step
from .sample import Rows, batches_for, compared_part, padded

Value = TypeVar("Value")
_TIMEOUT = timedelta(hours=12)  # the other ranks wait while the first runs Transformers


class World(NamedTuple):
    rank: int
    size: int
    tp_group: dist.ProcessGroup | None

    def gathered(self, value: Value) -> list[Value]:
        """Every rank's value on the first rank, and nothing on the others."""
        if self.size == 1:
            return [value]
        values = [value] * self.size if self.rank == 0 else None
        dist.gather_object(value, values)
        return values or []

    def from_first_rank(self, value: Value) -> Value:
        holder = [value]
        if self.size > 1:
            dist.broadcast_object_list(holder)
        return holder[0]


def verify(
    model: str, layers: list[int] | None, depth: int | None, options: dict[str, Any], as_json: bool
) -> int:
    """`options` are keywords of `load_target`. Returns the exit status."""
    tp_size = options.pop("tp_size", None)
    with ExitStack() as stack:
        with stdout_to_stderr(), any_error_as_a_refusal("Give --depth"):
            world = stack.enter_context(_joined_world(tp_size, options.get("device") == "cpu"))
            report = _report(model, layers, depth, options, world)
        if report is not None:
            print(report.as_json() if as_json else report.as_text(), flush=True)
        matches = world.from_first_rank(report is not None and report.ok)
        return 0 if matches else 1


def _report(
    name: str, layers: list[int] | None, depth: int | None, options: dict[str, Any], world: World
) -> Report | None:
    """Only the first rank gets a report, which covers every rank's states."""
    hub, shown = reference.hub_options(options), world.rank == 0
    with ExitStack() as stack:
        path = checked_path(name)
        overrides = reference.overrides_in(options)
        config = reference.load_config(path, overrides, hub)
        full_depth = config.get_text_config().num_hidden_layers
        if depth is not None and depth < full_depth:
            with step(f"Finding the first {depth} layers", shown=shown):
                path = stack.enter_context(first_layers(path, depth, full_depth, hub["revision"]))
            config = reference.load_config(path, overrides, hub)
            if config.get_text_config().num_hidden_layers != depth:
                message = "--depth cannot set this config's number of layers. Remove --depth."
                raise refusal("invalid", "--depth", message)
        text = config.get_text_config()
        layers = layers or _default_layers(text.num_hidden_layers)

        with step("Loading the target", shown=shown):
            target = load_target(path, layers=layers, tp_group=world.tp_group, **options)
        with target, step("Capturing", shown=shown):
            loaded = target._model
            batches, notes = batches_for(path, text, loaded.limits, hub)
            captured = [row for batch in batches for row in _captured(target, batch)]
            setup = {
                "model": name,
                "depth": depth,
                "sglang": str(get_release().version),
                "transformers": transformers.__version__,
                "device": _name_of(loaded.device),
                "dtype": str(loaded.dtype).removeprefix("torch."),
                "attention": loaded.attention_backend,
                "ranks": world.size,
            }
        rows = [row for batch in batches for row in batch]
        on_ranks = world.gathered((rows, captured))
        if world.rank != 0:
            return None

        with step("Loading the model in Transformers"):
            model = reference.load_model(path, config, loaded.dtype, loaded.device, hub)
        # Replicas with less free memory may have run shorter rows.
        all_rows = [tuple(row) for rank_rows, _ in on_ranks for row in rank_rows]
        with step("Comparing"), trainer_state.isolated(model.device, tf32=False):
            expected = {row: reference.states_of(model, list(row), layers) for row in set(all_rows)}
        results = compare(
            [row for _, rank_states in on_ranks for row in rank_states],
            [expected[row] for row in all_rows],
            tolerance_of(loaded.dtype, loaded.device, loaded.is_quantised),
        )
    return Report(setup, results, notes)


def _default_layers(depth: int) -> list[int]:
    try:
        return sorted(layer_rules.select(None, None, depth))
    except CompatError:  # too few layers for the usual three
        return list(range(depth - 1))


def _captured(target: Target, batch: Rows) -> Iterator[Row]:
    ids, mask = padded(batch)
    aux, last_hidden, logits = target.capture(ids, mask, logits=True)
    assert logits is not None
    for row, real in enumerate(mask):
        by_layer = compared_part(aux[row, real]).chunk(len(target.layers), dim=-1)
        others = (compared_part(states[row, real]) for states in (last_hidden, logits))
        yield Row(dict(zip(target.layers, by_layer, strict=True)), *others)


def _name_of(device: torch.device) -> str:
    return str(torch.cuda.get_device_name(device) if device.type == "cuda" else device.type)


@contextmanager
def _joined_world(tp_size: int | None, on_cpu: bool) -> Iterator[World]:
    """Without a `tp_size`, one target spans all the ranks."""
    starts_group = not dist.is_initialized() and int(os.environ.get("WORLD_SIZE", "1")) > 1
    if starts_group:
        if not on_cpu and torch.cuda.is_available():
            torch.cuda.set_device(
                int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count()
            )
        dist.init_process_group("gloo", timeout=_TIMEOUT)
    rank, size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    tp_size = size if tp_size is None else tp_size
    if tp_size < 1 or size % tp_size:
        message = (
            f"--tp-size {tp_size} does not divide the {size} process(es) of this run. Start them "
            f"with: torchrun --nproc-per-node {max(tp_size, 1)} -m sglang_compat verify ..."
        )
        raise refusal("invalid", "--tp-size", message)
    tp_group = None
    if tp_size > 1:
        tp_group, _ = dist.new_subgroups(tp_size)
    yield World(rank, size, tp_group)
    if starts_group:  # after an error it stays, so that nothing waits before the error shows
        dist.destroy_process_group()
