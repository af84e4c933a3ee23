"""Builds the request of each update call. For a stock server, it also checks the weights."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

from ..._base.errors import CompatError, refusal
from ..._releases import Release, changes
from ..requests import Requests
from . import checkpoints, payloads
from .checkpoints import Checkpoint, Weight, Weights
from .state import UNNAMED

FROM_DISK = "/update_weights_from_disk"
FROM_TENSOR = "/update_weights_from_tensor"
FROM_GROUP = "/update_weights_from_distributed"
# The others have names and layouts of their own.
CHECKED_TENSOR_FORMATS = (None, "flattened_bucket")
CHECKED_DISK_FORMATS = (None, "auto", "safetensors", "pt")
UNCHECKED = "To send weights unchecked, use connect(url, checkpoint=False)."

CheckpointChoice = str | os.PathLike[str] | Literal[False] | None
Fields = dict[str, Any]
Model = Literal["target", "draft"]


class Load(NamedTuple):
    """One call of an update."""

    route: str
    fields: Fields
    names: Sequence[str] = (UNNAMED,)
    refusal: CompatError | None = None  # of a broadcast, which must be received all the same
    model: Model | None = None  # None if SGLang's own fields choose it


def checked_model(model: Model) -> Model:
    if model not in get_args(Model):
        raise refusal("invalid", "model", f"model must be 'target' or 'draft', not {model!r}.")
    return model


def has_built_in_draft(option: Callable[[str], object]) -> bool:
    """Whether the layers of a server's draft are part of the target's checkpoint."""
    # An update from disk changes `model_path`.
    same = (None, option("model_path"), option("tokenizer_path"))
    uses_a_head = option("speculative_algorithm") not in (None, "STANDALONE", "NGRAM")
    return uses_a_head and option("speculative_draft_model_path") in same


def server_path(name: str, given: object) -> str:
    if not isinstance(given, (str, os.PathLike)):
        raise refusal("invalid", name, f"{name} must be a string or a path.")
    path = os.fsdecode(given)
    # The server has a working folder of its own.
    return os.path.abspath(path) if os.path.exists(path) else path


class Loads:
    """In each method, `fields` are the caller's other keyword arguments."""

    def __init__(
        self, release: Release, requests: Requests, options: Fields, checkpoint: CheckpointChoice
    ) -> None:
        self._release = release
        self._requests, self.options, self._choice = requests, options, checkpoint

    @property
    def ranks(self) -> int:
        return int(self.options["tp_size"]) * self.stages

    @property
    def stages(self) -> int:
        return int(self.options.get("pp_size", 1))

    def from_disk(self, model_path: object, fields: Fields) -> Load:
        path = server_path("model_path", model_path)
        if self.checks_here and fields.get("load_format") in CHECKED_DISK_FORMATS:
            new = checkpoints.read(path)
            if new is None:  # most releases crash on a path that they cannot read
                message = f"Cannot read weights from {path}. Check the path. {UNCHECKED}"
                raise refusal("invalid", "model_path", message)
            self._check(new.weights)
            overrides = self.options.get("json_model_override_args")
            self._checkpoint.require_same_rope(new, path, overrides)
            if missing := self._checkpoint.missing_from(new.weights):
                raise checkpoints.missing_weights(path, missing)
        always_flushes = not self._requests.has_field(FROM_DISK, "flush_cache")
        if always_flushes and fields.get("flush_cache") is True:
            del fields["flush_cache"]
        return Load(FROM_DISK, {"model_path": path, **fields})

    def from_tensor(self, named_tensors: payloads.NamedTensors | None, fields: Fields) -> Load:
        if (named_tensors is not None) == ("serialized_named_tensors" in fields):
            message = "Give named_tensors or serialized_named_tensors, and not both."
            raise refusal("invalid", "named_tensors", message)
        self._refuse_replicas(FROM_TENSOR)
        is_checked = self.checks_here and fields.get("load_format") in CHECKED_TENSOR_FORMATS
        if named_tensors is None:
            serialized = self._one_for_each_rank(fields["serialized_named_tensors"])
            if not is_checked:
                return Load(FROM_TENSOR, fields)
            by_rank = [payloads.weights_in(payload) for payload in set(serialized)]
            for weights in by_rank:
                self._check(weights)
            return Load(FROM_TENSOR, fields, [name for weights in by_rank for name in weights])
        pairs = payloads.as_pairs(named_tensors)
        weights = checkpoints.weights_of(pairs)
        if is_checked:
            self._check(weights)
            payloads.refuse_nan(pairs)
        serialized = [payloads.by_value(pairs)] * self.ranks
        return Load(FROM_TENSOR, {"serialized_named_tensors": serialized, **fields}, list(weights))

    def from_distributed(
        self,
        names: Sequence[str],
        dtypes: Sequence[object],
        shapes: Sequence[Sequence[int]],
        fields: Fields,
    ) -> Load:
        # SGLang stops at the shortest list, and would leave the sender waiting.
        if isinstance(names, str) or not len(names) == len(dtypes) == len(shapes):
            message = "names, dtypes and shapes must be lists of the same length."
            raise refusal("invalid", "names", message)
        self._refuse_replicas(FROM_GROUP)
        weights = list(map(Weight.of, shapes, dtypes))
        refused = None
        try:
            if self.checks_here:
                self._check(dict(zip(names, weights, strict=True)))
        except CompatError as error:
            refused = error
        tensors = {
            "names": list(names),
            "dtypes": [weight.dtype for weight in weights],
            "shapes": [list(weight.shape) for weight in weights],
        }
        return Load(FROM_GROUP, {**tensors, **fields}, list(names), refused)

    def for_model(self, load: Load, model: Model) -> Load:
        """SGLang would load the weights into the target and its draft alike."""
        route, fields = load.route, load.fields
        if any(fields.get(name) is not None for name in ("selector", "disable_draft_model")):
            if model != "target":
                message = "Give model, or else selector or disable_draft_model."
                raise refusal("conflict", "model", message)
            return load
        if self._requests.has_layer:
            return load._replace(model=model)
        is_a_broadcast = route == FROM_GROUP
        has_own_draft = self.options.get("speculative_algorithm") and not has_built_in_draft(
            self.options.get
        )
        if not has_own_draft and not is_a_broadcast:
            return load
        for name, value in (("selector", "target"), ("disable_draft_model", True)):
            if self._requests.has_field(route, name):
                return load._replace(fields={**fields, name: value})
        is_safe = route == FROM_DISK and not self._release.has(changes.DISK_UPDATE_LOADS_DRAFT)
        if self.checks_here and not is_a_broadcast and not is_safe:
            message = (
                f"With {route.lstrip('/')}, a stock {self._release} loads the target's weights "
                "into the draft too. Use update_weights_from_distributed, or start the server "
                "with sglang-compat."
            )
            raise refusal("unsupported", "model", message)
        return load

    def require_model(self, model: Model) -> None:
        if checked_model(model) == "draft" and not self._requests.has_layer:
            message = (
                "A stock server would write into weights that the draft shares with the target. "
                "For model='draft', start the server with sglang-compat."
            )
            raise refusal("unsupported", "model", message)

    def base_weights(self) -> Weights:
        return self._checkpoint.weights

    @property
    def checks_here(self) -> bool:
        return self._choice is not False and not self._requests.has_layer

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        """An update from disk changes `model_path`, and its folder is often deleted afterwards."""
        reported = (self.options.get(name) for name in ("model_path", "tokenizer_path"))
        locations = [os.fsdecode(self._choice)] if self._choice else list(filter(None, reported))
        for location in locations:
            revision = None if self._choice else self.options.get("revision")
            if checkpoint := checkpoints.read(location, revision):
                return checkpoint
        message = (
            f"Cannot read the server's checkpoint ({', '.join(dict.fromkeys(locations))}), so new "
            "weights cannot be checked. Give its folder or hub id, as in connect(url, "
            f"checkpoint=...). {UNCHECKED}"
        )
        raise refusal("invalid", "checkpoint", message)

    def _check(self, weights: Weights) -> None:
        checkpoint = self._checkpoint
        if unknown := [n for n in checkpoint.check_known(weights) if not checkpoint.may_skip(n)]:
            raise checkpoints.unknown_weights(unknown, checkpoint.weights, UNCHECKED)

    def _one_for_each_rank(self, serialized: object) -> list[str]:
        """Before 1.0.1, pipeline stages share the entries of one stage."""
        if not isinstance(serialized, (list, tuple)) or len(serialized) < self.options.get(
            "tp_size", 1
        ):
            message = f"serialized_named_tensors needs one entry for each of {self.ranks} ranks."
            raise refusal("invalid", "serialized_named_tensors", message)
        return list(serialized)

    def _refuse_replicas(self, route: str) -> None:
        """SGLang would answer 500, with no reason."""
        has_replicas = (self.options.get("dp_size") or 1) > 1
        if has_replicas and not self.options.get("enable_dp_attention"):
            message = (
                f"SGLang does not support {route.lstrip('/')} with dp_size above 1. "
                "Update from disk, or start one server for each replica."
            )
            raise refusal("unsupported", "dp_size", message)
