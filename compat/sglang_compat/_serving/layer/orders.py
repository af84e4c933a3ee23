"""Runs in each scheduler: carries out the layer's own calls, and reports for every rank."""

from __future__ import annotations

import json
from typing import Any

from ..._runtime.symbols import sglang
from ..worker import Ranks, extension_class
from .extension import Extension
from .messages import Order, Outcome
from .ranks import Stop, gather
from .writes import Models, Write


class Orders:
    def __init__(self, models: Models, extension: str | None, dp_rank: int) -> None:
        """Before the model loads, so that a wrong name fails at once."""
        self._models, self._dp_rank = models, dp_rank
        self._class = extension_class(extension) if extension else None
        self._outcomes: list[Outcome] = []  # of the last order: this rank's, and later stages'
        self._count = 0

    def start_extension(self) -> None:
        if self._class is not None:
            self._extension = Extension(self._class, self._models, self._ranks())

    def carry_out(self, order: Order) -> str:
        """A JSON list of outcomes. It is empty while a later pipeline stage has not reported."""
        ranks = self._ranks()
        if order.action != "collect":
            self._count += 1
            own = self._run(order)._replace(rank=(ranks.dp_rank, ranks.pp_rank, ranks.tp_rank))
            self._outcomes = [own]
            if ranks.pp_rank:
                _store().set(self._key(ranks.pp_rank, ranks.tp_rank), json.dumps(own))
        if ranks.pp_rank:  # SGLang sends only the first stage's reply
            return "[]"
        self._collect(ranks)
        by_rank = gather(self._outcomes)
        is_complete = all(len(outcomes) == ranks.pp_size for outcomes in by_rank)
        return json.dumps([one for outcomes in by_rank for one in outcomes] if is_complete else [])

    def _run(self, order: Order) -> Outcome:
        if order.action == "call":
            return self._extension.call(**order.fields)
        if order.action == "resume":
            return self._extension.resume(order.fields)
        write, error = Write(self._models), None
        try:
            write.load_draft_from_disk(order.fields)
        except Stop as stop:
            error = str(stop)
        write.finish(wants_flush=False)
        return Outcome(error=error, written=write.written)

    def _collect(self, ranks: Ranks) -> None:
        """A stage gets a call only after the one before it has answered, so none can wait."""
        for stage in range(len(self._outcomes), ranks.pp_size):
            key = self._key(stage, ranks.tp_rank)
            if not _store().check([key]):
                return
            self._outcomes.append(Outcome(*json.loads(_store().get(key))))
            _store().delete_key(key)

    def _key(self, stage: int, tp_rank: int) -> str:
        return f"sglang-compat/{self._count}/{stage}/{tp_rank}"

    def _ranks(self) -> Ranks:
        groups = sglang("distributed.parallel_state")
        tp, pp = groups.get_tp_group(), groups.get_pp_group()
        return Ranks(
            tp.rank_in_group, tp.world_size, pp.rank_in_group, pp.world_size, self._dp_rank
        )


def _store() -> Any:
    return sglang("distributed.parallel_state.get_world_group")().cpu_group.get_group_store()
