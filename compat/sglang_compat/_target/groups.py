"""Makes SGLang's process groups over one block of the trainer's ranks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .._base.errors import refusal
from .._model.parallel import tensor_parallel
from .._model.protocols import Coordinator
from .._runtime.inspection import parameters, replaced, unknown_internals
from .._runtime.symbols import imported, sglang
from .rank_sync import RankSync

_STATE = "distributed.parallel_state"


def refuse_second_model() -> None:
    state = imported(_STATE)
    if state is not None and state.model_parallel_is_initialized():
        message = "SGLang keeps one model per process, and one is loaded. Close it first."
        raise refusal("unsupported", "target", message)


class Groups:
    """SGLang expects to own the world. Here it is shown one block of ranks as the world.

    Only the members of the block take part, and the trainer's own groups are not touched.
    """

    def __init__(self, sync: RankSync, timeout: timedelta | None) -> None:
        """Without a `timeout`, each group keeps the one that SGLang gives it."""
        self.size, self.rank = sync.layout.size, sync.layout.rank
        self._first = sync.layout.ranks[0]
        self._sync, self._timeout = sync, timeout
        self._named: Counter[tuple[int, ...]] = Counter()
        self._coordinator = sglang(f"{_STATE}.GroupCoordinator")
        if list(parameters(self._coordinator))[:1] != ["group_ranks"]:
            raise unknown_internals("groups", "GroupCoordinator does not start with group_ranks")
        if not hasattr(dist.distributed_c10d, "_process_group_name"):
            raise unknown_internals(
                "groups", f"torch {torch.__version__} names its groups in an unknown way"
            )
        self._made: list[Coordinator] = []
        self._own_world = False

    @contextmanager
    def block_as_world(self, device: torch.device) -> Iterator[None]:
        """Within this, the groups that SGLang makes span the block."""
        if not dist.is_initialized():
            backend = dist.get_default_backend_for_device(device.type)
            dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
            self._own_world = True
        initialise, new_group = self._coordinator.__init__, dist.new_group
        world_size = dist.get_world_size

        def block_size(group: dist.ProcessGroup | None = None) -> int:
            return self.size if group is None else int(world_size(group))

        def in_block(
            coordinator: Coordinator, group_ranks: list[list[int]], *args: object, **kwargs: object
        ) -> None:
            own = [[self._first + r for r in ranks] for ranks in group_ranks if self.rank in ranks]
            self._made.append(coordinator)
            # Only the scheduler needs this queue, and its set-up waits with no timeout.
            if "use_message_queue_broadcaster" in kwargs:
                kwargs["use_message_queue_broadcaster"] = False
            if device.type == "cpu" and "use_pynccl" in kwargs:  # a CUDA build of torch has NCCL
                kwargs["use_pynccl"] = False
            initialise(coordinator, own, *args, **kwargs)

        def among_members(ranks: list[int], **kwargs: Any) -> dist.ProcessGroup:
            timeout = self._timeout or kwargs.get("timeout")
            if len(ranks) == self.size:  # making a group cannot be interrupted
                self._sync.barrier(timeout or dist.default_pg_timeout)
            kwargs.update(timeout=timeout, use_local_synchronization=True)
            group = new_group(ranks, **kwargs)
            self._sync.watch(group)
            return group

        with ExitStack() as stack:
            for owner, name, value in (
                (self._coordinator, "__init__", in_block),
                (dist, "get_world_size", block_size),
                (dist, "new_group", among_members),
                # Torch would reuse the name of a destroyed group, and meet its stale addresses.
                (dist.distributed_c10d, "_process_group_name", self._fresh_name),
                # A bound device makes NCCL split the world's communicator, which needs every rank.
                (dist.group.WORLD, "bound_device_id", None),
            ):
                stack.enter_context(replaced(owner, name, value))
            yield
        made = tensor_parallel()
        self._sync.connect(made.cpu_group, made.device_group, device)

    def _fresh_name(self, ranks: list[int], use_hashed_name: bool) -> str:
        self._named[tuple(ranks)] += 1
        return f"{self._sync.name}_{'_'.join(map(str, ranks))}_{self._named[tuple(ranks)]}"

    def close(self, used_by_graphs: bool) -> None:
        self._sync.disconnect()
        # NCCL would wait until every graph that captured a communicator is gone.
        if not used_by_graphs:
            for coordinator in self._made:
                _free_communicator(getattr(coordinator, "pynccl_comm", None))
        if dist.is_initialized():
            sglang(f"{_STATE}.destroy_model_parallel")()
            # Most releases leave some groups behind, which breaks the next model.
            for coordinator in self._made:
                _destroy(coordinator)
            if self._own_world:
                dist.destroy_process_group()
        for module in (sglang(_STATE), sglang("layers.dp_attention")):
            for name, value in list(vars(module).items()):
                if isinstance(value, self._coordinator):
                    setattr(module, name, None)
        self._made.clear()


def _free_communicator(pynccl: Any) -> None:
    """SGLang never frees its own NCCL communicators. Unlike destroying, aborting does not wait."""
    if getattr(pynccl, "available", False):
        pynccl.available, pynccl.disabled = False, True
        pynccl.nccl.lib.ncclCommAbort(pynccl.comm)


def _destroy(coordinator: Coordinator) -> None:
    if hasattr(coordinator, "mq_broadcaster"):  # set last, so its construction finished
        coordinator.destroy()
        return
    for name in ("device_group", "cpu_group"):
        if getattr(coordinator, name, None) is not None:
            dist.destroy_process_group(getattr(coordinator, name))
