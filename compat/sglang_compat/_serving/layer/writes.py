"""Checks new weights on all ranks, and then writes each into the one model that it is for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..._base.errors import refusal
from ..._client.fields import Selector
from ..._client.updates import checkpoints
from ..._client.updates.checkpoints import Weights
from ..._client.updates.loads import CHECKED_DISK_FORMATS, has_built_in_draft
from ..._client.updates.payloads import Pairs, refuse_nan
from ..._client.updates.state import OF_THE_DRAFT, UNNAMED
from ..._model.protocols import Runner
from ..._runtime.resolution import lookup_in
from . import drafts
from .cache import Cache
from .drafts import VOCABULARY_TABLES, LoadedDraft
from .ranks import Stop, gather, together
from .weights import LoadedWeights

_NO_DRAFT = "This server has no draft model. Remove model='draft', or start it with a draft."


class Models:
    """The models of this scheduler."""

    target: LoadedWeights

    def __init__(self) -> None:
        self.drafts: list[LoadedDraft] = []
        self.writes = 0  # how many calls have changed weights

    def add(self, runner: Runner) -> None:
        """The target loads first."""
        if hasattr(self, "target"):
            self.drafts.append(LoadedDraft(runner, self.target))
        else:
            self.target = LoadedWeights(runner)
            self.has_built_in_draft = has_built_in_draft(lookup_in(runner.server_args))

    def attach(self, scheduler: Any) -> None:
        self.scheduler, self.cache = scheduler, Cache(scheduler)
        self.draft_worker = scheduler.draft_worker  # an update hides it from SGLang


class Write:
    """The writes of one call. Each method runs on all ranks, and raises `Stop` on all."""

    def __init__(self, models: Models) -> None:
        self._models, self._target = models, models.target
        self._option = lookup_in(models.scheduler.server_args)
        self.written: list[str] = []  # the names of what may have changed

    def load(
        self, named: Iterable[tuple[str, torch.Tensor]], selector: Selector, **options: object
    ) -> None:
        """With "all", a weight is the target's if the target takes it, and else the draft's."""
        pairs: Pairs = []
        with together():  # first, since a rank that could not read its payload says so here
            pairs = list(named)
        own_rank = checkpoints.weights_of(pairs)
        # Each rank may have been sent weights of its own.
        weights = {name: weight for sent in gather(own_rank) for name, weight in sent.items()}
        others = weights if selector == "draft" else self._not_taken(self._target, own_rank)
        if others and selector != "draft" and (selector == "target" or not self._models.drafts):
            raise self._unknown(others, self._target)
        homes: dict[LoadedWeights, list[str]] = {}
        if selector != "draft":
            homes[self._target] = [name for name in weights if name not in others]
        if others or selector == "draft":
            homes.update(self._homes_in_drafts(others, pairs))
        if selector == "all" and self._models.has_built_in_draft:  # its loader picks its layers
            homes.update({draft: list(weights) for draft in self._models.drafts})
        with together():
            refuse_nan(pairs)
        self._note(homes.get(self._target, []))
        for draft in self._models.drafts:
            self.written += [OF_THE_DRAFT + n for n in homes.get(draft, ()) if n in others]
        with together():
            for model, names in homes.items():
                chosen = set(names)
                model.load([pair for pair in pairs if pair[0] in chosen], **options)
            if any(homes.get(draft) for draft in self._models.drafts):
                drafts.refresh_copies(self._models.draft_worker)

    def load_draft_from_disk(self, path: str) -> None:
        pairs: Pairs = []
        with together():
            pairs = list(checkpoints.tensors_in(path, self._option("download_dir")).items())
        weights = checkpoints.weights_of(pairs)
        for draft in self._models.drafts:
            draft.require_whole(
                path, {n: weights[n] for n in weights if n not in VOCABULARY_TABLES}
            )
        if self._models.has_built_in_draft:  # then most of the checkpoint is the target's
            known = self._target.checkpoint
            pairs = [(n, t) for n, t in pairs if known.may_skip(n) or n not in known.weights]
        self.load(pairs, "draft")

    @contextmanager
    def from_folder(self, path: str, load_format: str | None) -> Iterator[None]:
        """SGLang loads the target in the block. Only afterwards are the values at hand."""
        weights: Weights = {}
        if load_format in CHECKED_DISK_FORMATS:
            with together():
                new = checkpoints.read(path, self._option("revision"), self._option("download_dir"))
                if new is None and "://" not in path:
                    message = f"The server finds no weights in {path}. Give a folder or a hub id."
                    raise refusal("invalid", "model_path", message)
                if new is not None:
                    overrides = self._option("json_model_override_args")
                    self._target.checkpoint.require_same_rope(new, path, overrides)
                    weights = new.weights
        if weights:
            if others := self._not_taken(self._target, weights):
                raise self._unknown(others, self._target)
            with together():
                if missing := self._target.missing_from(weights, gather):
                    raise checkpoints.missing_weights(path, missing)
        with together():
            self._target.new_nan()
        self._note(weights)
        self.written = self.written or [UNNAMED]
        yield
        with together():
            if names := self._target.new_nan():
                message = (
                    f"{min(names)} in {path} holds NaN. Check whether the training has diverged."
                )
                raise refusal("invalid", "model_path", message)

    def finish(self, wants_flush: bool) -> None:
        if self.written:
            self._models.writes += 1
            for draft in self._models.drafts:
                drafts.refresh_head(self._models.draft_worker, self._target, draft)
            self._models.cache.invalidate(wants_flush)

    def _note(self, names: Iterable[str]) -> None:
        self.written += [name for name in names if not self._target.checkpoint.may_skip(name)]

    def _homes_in_drafts(self, weights: Weights, pairs: Pairs) -> dict[LoadedWeights, list[str]]:
        if not self._models.drafts:
            raise Stop(_NO_DRAFT)
        weights = {name: weights[name] for name in weights if name not in VOCABULARY_TABLES}
        homes: dict[LoadedWeights, list[str]] = {}
        unknown = weights
        for draft in self._models.drafts:
            with together():
                draft.require_same_vocabulary(pairs)
            others = self._not_taken(draft, weights)
            homes[draft] = draft.own({n: weights[n] for n in weights if n not in others})
            unknown = {name: unknown[name] for name in unknown if name in others}
        if unknown:
            raise self._unknown(unknown, self._models.drafts[0])
        return homes

    def _not_taken(self, model: LoadedWeights, weights: Weights) -> Weights:
        """Of the weights of all ranks. Stops at one that the model would take wrongly."""
        questions: Weights = {}
        with together():
            questions = model.open_questions(weights)
        asked = {name: weight for own in gather(questions) for name, weight in own.items()}
        with together():
            return {name: asked[name] for name in model.ask_loader(asked, gather)}

    def _unknown(self, weights: Weights, model: LoadedWeights) -> Stop:
        remedy = ""
        if self._models.drafts:
            other = "draft" if model is self._target else "target"
            remedy = f"If it is the {other}'s, give model={other!r}."
        return Stop(checkpoints.unknown_weights(list(weights), model.checkpoint.weights, remedy))
