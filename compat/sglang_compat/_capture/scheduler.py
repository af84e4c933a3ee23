"""Runs in each scheduler's process: SGLang's own scheduler, with our hooks around its methods."""

from __future__ import annotations

import functools
import uuid
import warnings
from collections.abc import Callable
from typing import TypeVar

import torch

from .._base.errors import CompatWarning, refusal, warn
from .._model import layers as layer_rules
from .._model.families.structure import logits_processors
from .._model.load_errors import explained
from .._model.preparation import Checked, Preparation, warn_of_narrow_cache
from .._model.safe_options import keep_fusion_off
from .._releases import get_release
from .._runtime.inspection import after_method, wrap_method
from .._runtime.resolution import lookup_in
from .._runtime.symbols import optional, sglang
from .._serving.layer.entry import can_enter
from .arena import Arena
from .channel import Address, Outbox
from .delivery import Deliveries
from .protocols import ScheduledBatch, ScheduledRequest, ServerRunner
from .recorder import HiddenMode, Recorder, has_captures, mark_for_capture
from .settings import Settings, beside_draft, buffer_tokens, refuse_unsupported
from .sinks import open_sink
from .spec import WIRE_VERSION, Description
from .states import Shape
from .wire import probe_ids

_LARGEST_ARENA = 4 << 30
_METHODS = {
    "model_executor.model_runner.ModelRunner": ("load_model",),
    "managers.scheduler.Scheduler": ("run_batch",),
    "managers.tokenizer_manager.TokenizerManager": (
        "generate_request",
        "abort_request",
        "_create_tokenized_object",
    ),
}
_REQUEST_ATTRIBUTES = ("extra_key", "to_finish", "origin_input_ids")
_BATCH_FIELDS = ("reqs", "prefix_lens", "extend_lens", "forward_mode")

Value = TypeVar("Value")


def hook_scheduler(settings: Settings, address: Address, server_args: object) -> None:
    keep_fusion_off(server_args)
    _Hooks(settings, address, server_args).install()


class _Hooks:
    def __init__(self, settings: Settings, address: Address, server_args: object) -> None:
        self._settings, self._address, self._args = settings, address, server_args
        self._recorder: Recorder | None = None

    def install(self) -> None:
        runner = sglang("model_executor.model_runner.ModelRunner")
        scheduler = sglang("managers.scheduler.Scheduler")
        wrap_method(runner, "load_model", self._load_model)
        for name in ("init_attention_backend", "init_attention_backends"):
            if hasattr(runner, name):
                wrap_method(runner, name, self._init_attention)
        wrap_method(scheduler, "__init__", self._start_scheduler)
        wrap_method(scheduler, "run_batch", self._run_batch)

    def _load_model(
        self, load: Callable[..., object], runner: ServerRunner, *args: object, **kwargs: object
    ) -> object:
        if runner.is_draft_worker:
            return load(runner, *args, **kwargs)
        refuse_unsupported(lookup_in(self._args), set_by_sglang=True)
        settings = self._settings = beside_draft(
            self._settings, lookup_in(self._args), runner.model_config
        )
        # From SGLang itself, since it uses this number to choose the ranks that send replies.
        self._sends_replies = sglang("layers.dp_attention.get_attention_tp_rank")() == 0
        # Before the weights, so that a wrong sink fails at once.
        self._sink = open_sink(settings.sink) if settings.sink and self._sends_replies else None
        choose = functools.partial(layer_rules.select, settings.layers, settings.num_draft_layers)
        self._runner = runner
        self._preparation = Preparation(runner.model_config, settings.method, choose)
        loading = self._preparation.loading_weights(exact_digest=True)  # samples name their weights
        with explained(runner.model_config.model_path, {}), loading:
            result = load(runner, *args, **kwargs)
        self._preparation.on_model(runner.model)
        return result

    def _init_attention(
        self, init: Callable[..., object], runner: ServerRunner, *args: object, **kwargs: object
    ) -> object:
        result = init(runner, *args, **kwargs)
        if runner is self._runner:
            self._preparation.on_attention(runner)
        return result

    def _start_scheduler(self, start: Callable[..., None], *args: object, **kwargs: object) -> None:
        start(*args, **kwargs)
        runner, option = self._runner, lookup_in(self._args)
        with warnings.catch_warnings(record=True) as caught, torch.no_grad():
            warnings.simplefilter("always", CompatWarning)
            checked = self._preparation.check(runner, _gather)
            if option("kv_cache_dtype") == "auto":
                warn_of_narrow_cache(runner)
            probe_states = _probe_states(checked)
        self._limits, self._hidden_mode = checked.limits, HiddenMode(runner)
        self._address = _gather(self._address)[0]  # only the first node has an HTTP process
        after_method(sglang("managers.schedule_batch.Req"), "__init__", self._mark_request)
        if not self._sends_replies:
            return
        notes = [str(item.message) for item in caught if item.category is CompatWarning]
        for note in notes:
            warn(note)
        self._start_recorder(checked, probe_states, notes)

    def _start_recorder(
        self, checked: Checked, probe_states: dict[str, torch.Tensor], notes: list[str]
    ) -> None:
        runner, option = self._runner, lookup_in(self._args)
        layers = self._preparation.layers
        # The model gives its layers in ascending order, and the caller may want another.
        order = [sorted(layers).index(layer) for layer in layers]
        scale, dtype = checked.prefill.last_hidden_scale, runner.model_config.dtype
        probe_states["aux"] = probe_states["aux"][:, order]
        shape = Shape(order, self._preparation.hidden_size, dtype, scale)
        size = buffer_tokens(option) * (len(layers) + 1) * shape.hidden * dtype.itemsize
        arena = Arena(min(size, _LARGEST_ARENA), is_pinned=runner.device == "cuda")
        deliveries = Deliveries(
            Outbox(self._address, arena, option("dist_init_addr") if option("node_rank") else None),
            self._sink,
            self._settings.sink_timeout,
            self._description(checked, notes),
            probe_states,
            runner.model_config,
            self._preparation.checkpoint_digest,
        )
        self._recorder = Recorder(deliveries, arena, shape, checked.limits)
        for processor in logits_processors(runner.model):
            processor.register_forward_pre_hook(self._recorder.copy_states, with_kwargs=True)

    def _description(self, checked: Checked, notes: list[str]) -> Description:
        config, serving, sink = self._runner.model_config, checked.serving, self._settings.sink
        return {
            "wire_version": WIRE_VERSION,
            "sglang_version": str(get_release().version),
            "model": config.model_path,
            "method": self._settings.method,
            "layers": list(self._preparation.layers),
            "serving_layers": None if serving.ids is None else list(serving.ids),
            "serving_problem": serving.problem,
            "hidden_size": self._preparation.hidden_size,
            "dtype": str(config.dtype).removeprefix("torch."),
            "limits": checked.limits._asdict(),
            "sink": None if sink is None else sink.kind,
            "warnings": notes,
            "longest_prompt": checked.limits.context,  # the HTTP process knows it better
            "run_id": uuid.uuid4().hex[:12],
        }

    def _mark_request(self, request: ScheduledRequest) -> None:
        mark_for_capture(request, self._address.mark, self._runner, self._limits)

    def _run_batch(
        self,
        run: Callable[..., object],
        scheduler: object,
        batch: ScheduledBatch,
        *args: object,
        **kwargs: object,
    ) -> object:
        self._hidden_mode.is_wanted = has_captures(batch)
        run_batch = functools.partial(run, scheduler, batch, *args, **kwargs)
        return run_batch() if self._recorder is None else self._recorder.run(batch, run_batch)


def _probe_states(checked: Checked) -> dict[str, torch.Tensor]:
    states = checked.prefill.run([probe_ids(checked.limits.vocabulary)])
    last_hidden = states.last_hidden.float() * checked.prefill.last_hidden_scale
    return {"aux": states.aux.to("cpu", torch.float32, copy=True), "last_hidden": last_hidden.cpu()}


def _gather(value: Value) -> list[Value]:
    """Over SGLang's own group of this replica's ranks, at start-up only."""
    group = sglang("distributed.parallel_state.get_tp_group")()
    return [value] if group.world_size == 1 else list(group.all_gather_object(value))


def require_hook_points() -> None:
    """Checked before a model loads."""
    missing = [
        f"{path.rpartition('.')[2]}.{method}"
        for path, methods in _METHODS.items()
        for method in methods
        if not hasattr(optional(path), method)
    ]
    request = optional("managers.schedule_batch.Req")
    # They are set in `__init__`, so only its code shows them.
    assigned = request.__init__.__code__.co_names if request else ()
    missing += [f"Req.{name}" for name in _REQUEST_ATTRIBUTES if name not in assigned]
    batch = optional("managers.schedule_batch.ScheduleBatch")
    fields = getattr(batch, "__annotations__", ())
    missing += [f"ScheduleBatch.{name}" for name in _BATCH_FIELDS if name not in fields]
    if not can_enter():
        missing.append("way to run code in its schedulers")
    if missing:
        message = (
            f"The capture server does not work on {get_release()}: it has no "
            f"{', '.join(missing)}. Upgrade sglang-compat, or use load_target."
        )
        raise refusal("unsupported", "release", message)
