"""A loaded draft. Some of its tensors are the target's own, and its worker has copies of others."""

from __future__ import annotations

from typing import Any

import torch

from ..._base.errors import refusal
from ..._client.updates import checkpoints
from ..._client.updates.checkpoints import Weights
from ..._client.updates.payloads import Pairs
from ..._model.protocols import Runner
from .ranks import gather, together
from .weights import LoadedWeights

_TO_TARGET_IDS = "d2t"
VOCABULARY_TABLES = (_TO_TARGET_IDS, "t2d")


class LoadedDraft(LoadedWeights):
    def __init__(self, runner: Runner, target: LoadedWeights) -> None:
        super().__init__(runner)
        self._target = target
        known = self.checkpoint.weights
        self.checkpoint = self.checkpoint._replace(
            weights={name: known[name] for name in known if name not in VOCABULARY_TABLES}
        )

    def own(self, weights: Weights) -> list[str]:
        """Those that go into tensors of the draft alone. SGLang drops the others at start-up too.

        All ranks call it, with the same weights.
        """
        targets = {
            tensor.untyped_storage().data_ptr() for tensor in self._target.model.parameters()
        }
        shared = {
            name
            for name, tensor in self.model.named_parameters()
            if tensor.untyped_storage().data_ptr() in targets
        }
        own = []
        with together():
            for name, uses in self._uses(weights, gather).items():
                if any(use.is_taken and shared.isdisjoint(use.targets) for use in uses):
                    own.append(name)
        return own

    def require_whole(self, path: str, weights: Weights) -> None:
        absent: Weights = {}
        with together():
            known = self.checkpoint.weights
            absent = {name: known[name] for name in self.missing_from(weights, gather) if known}
        missing = self.own(absent)
        with together():
            if missing:
                raise checkpoints.missing_weights(path, missing)

    def require_same_vocabulary(self, pairs: Pairs) -> None:
        """The worker reads the table once. With a new one, the draft would propose wrong tokens."""
        offsets = dict(pairs).get(_TO_TARGET_IDS)
        if offsets is None:
            return
        positions = torch.arange(len(offsets))
        served = getattr(self.model, "hot_token_id", None)
        if not torch.equal(
            offsets.cpu() + positions, positions if served is None else served.cpu()
        ):
            message = (
                "d2t differs from that of the served draft, and SGLang reads it only at start-up. "
                "Keep the draft's vocabulary, or start a new server."
            )
            raise refusal("invalid", _TO_TARGET_IDS, message)


def refresh_copies(worker: Any) -> None:
    """On a GPU, DFlash's worker stacks the draft's key and value weights once, for a kernel."""
    old = vars(worker).get("_fused_kv_helper")
    if old is None:
        return
    worker._init_fused_kv_helper()
    new = worker._fused_kv_helper
    if new is not None:  # or else the worker now reads the model's own weights
        worker._fused_kv_helper = old  # a CUDA graph may hold its addresses
        for name, value in vars(new).items():
            if "weight" in name and torch.is_tensor(value):
                getattr(old, name).copy_(value)


def refresh_head(worker: Any, target: LoadedWeights, draft: LoadedDraft) -> None:
    """With `speculative_token_map`, the draft's head is a copy of some rows of the target's."""
    rows = vars(vars(worker).get("_draft_worker") or worker).get("hot_token_id")
    if rows is not None and not worker.speculative_algorithm.is_eagle3():
        _, head = target.model.get_embed_and_head()
        draft.model.lm_head.weight.data.copy_(head.data[rows])
