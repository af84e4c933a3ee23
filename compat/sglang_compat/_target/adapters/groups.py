"""The groups seam: SGLang's process groups, laid over one block of the trainer's ranks."""

from __future__ import annotations

import itertools
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.distributed as dist

from ..._errors import refusal
from ..._runtime.builders import sglang
from ..._runtime.inspection import parameters, replaced, required, unknown_seam

_STATE = "distributed.parallel_state"
# Members of a block count alike, so they agree on each group's name without talking.
_serials: defaultdict[tuple[int, ...], Iterator[int]] = defaultdict(itertools.count)


def refuse_second_model() -> None:
    state = sys.modules.get(f"sglang.srt.{_STATE}")
    if state is not None and state.model_parallel_is_initialized():
        message = "SGLang keeps one model per process, and one is loaded. Close it first."
        raise refusal("unsupported", "target", message)


class Groups:
    """SGLang expects to own the world. Here it is shown one block of ranks as the world.

    Only the members of the block take part, and the trainer's own groups are not touched.
    """

    def __init__(self, ranks: list[int]) -> None:
        self.size = len(ranks)
        self.rank = ranks.index(dist.get_rank()) if dist.is_initialized() else 0
        self._first = ranks[0]
        self._coordinator = required("groups", _STATE, "GroupCoordinator")
        if list(parameters(self._coordinator))[:1] != ["group_ranks"]:
            raise unknown_seam("groups", "GroupCoordinator does not start with group_ranks")
        if not hasattr(dist.distributed_c10d, "_process_group_name"):
            raise unknown_seam("groups", f"torch {torch.__version__} names its groups another way")
        self._made: list[Any] = []
        self._own_world = False

    @contextmanager
    def confined(self, device: str) -> Iterator[None]:
        """Within this, the groups that SGLang makes span the block."""
        if not dist.is_initialized():
            backend = dist.get_default_backend_for_device(device)
            dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
            self._own_world = True
        initialise, new_group = self._coordinator.__init__, dist.new_group
        world_size = dist.get_world_size

        def block_size(group: Any = None) -> Any:
            return self.size if group is None else world_size(group)

        def in_block(
            coordinator: Any, group_ranks: list[list[int]], *args: Any, **kwargs: Any
        ) -> None:
            own = [[self._first + r for r in ranks] for ranks in group_ranks if self.rank in ranks]
            self._made.append(coordinator)
            initialise(coordinator, own, *args, **kwargs)

        def among_members(*args: Any, **kwargs: Any) -> Any:
            return new_group(*args, **{**kwargs, "use_local_synchronization": True})

        with ExitStack() as stack:
            for owner, name, value in (
                (self._coordinator, "__init__", in_block),
                (dist, "get_world_size", block_size),
                (dist, "new_group", among_members),
                # Torch would reuse the name of a destroyed group, and meet its stale addresses.
                (dist.distributed_c10d, "_process_group_name", _fresh_name),
                # A bound device makes NCCL split the world's communicator, which needs every rank.
                (dist.group.WORLD, "bound_device_id", None),
            ):
                stack.enter_context(replaced(owner, name, value))
            yield

    @property
    def tensor_parallel(self) -> Any:
        return sglang(_STATE)._TP

    def agree(self, digest: int) -> bool:
        """Whether every rank of the block holds the same number."""
        extremes = torch.tensor([digest, -digest], device="cpu")
        dist.all_reduce(extremes, dist.ReduceOp.MAX, group=self.tensor_parallel.cpu_group)
        return bool(extremes[0] == -extremes[1])

    def close(self) -> None:
        if dist.is_initialized():
            sglang(_STATE).destroy_model_parallel()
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


def _fresh_name(ranks: list[int], use_hashed_name: bool) -> str:
    return f"sglang_compat_{'_'.join(map(str, ranks))}_{next(_serials[tuple(ranks)])}"


def _destroy(coordinator: Any) -> None:
    if hasattr(coordinator, "mq_broadcaster"):  # set last, so its construction finished
        coordinator.destroy()
        return
    for name in ("device_group", "cpu_group"):
        if getattr(coordinator, name, None) is not None:
            dist.destroy_process_group(getattr(coordinator, name))
