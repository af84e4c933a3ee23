"""The ranks that hold one target: how they divide its work, and whether they agree."""

from __future__ import annotations

from typing import NamedTuple, Protocol, TypeVar

import torch.distributed as dist

from .._base.errors import refusal
from .._options.rules import Lookup
from .._runtime.resolution import lookup_in
from .._runtime.symbols import sglang
from .protocols import Coordinator, Runner

Value = TypeVar("Value")


class Layout(NamedTuple):
    ranks: tuple[int, ...]  # global ranks
    global_rank: int

    @property
    def size(self) -> int:
        return len(self.ranks)

    @property
    def rank(self) -> int:
        return self.ranks.index(self.global_rank)

    @property
    def is_whole_world(self) -> bool:
        return not dist.is_initialized() or dist.get_world_size() == self.size


def layout_of(tp_group: dist.ProcessGroup | None) -> Layout:
    """`tp_group` is the trainer's group. None is this rank alone."""
    own = dist.get_rank() if dist.is_initialized() else 0
    if tp_group is None:
        return Layout((own,), own)
    if not dist.is_initialized() or not isinstance(tp_group, dist.ProcessGroup):
        message = "tp_group must be a torch.distributed group that this rank belongs to, or None."
        raise refusal("invalid", "tp_group", message)
    ranks: list[int] = dist.get_process_group_ranks(tp_group)
    if ranks != list(range(ranks[0], ranks[0] + len(ranks))):
        message = f"tp_group has the ranks {ranks}. Use a group of contiguous ranks."
        raise refusal("invalid", "tp_group", message)
    return Layout(tuple(ranks), own)


class Split(NamedTuple):
    """How the ranks of one model divide its work. Ranks count from 0 within the model.

    Each attention group is a block of ranks that runs sequences of its own.
    """

    rank: int
    size: int
    attention_groups: int
    expert_groups: int

    @property
    def attention_size(self) -> int:
        return self.size // self.attention_groups

    @property
    def attention_group(self) -> int:
        return self.rank // self.attention_size

    @property
    def attention_rank(self) -> int:
        return self.rank % self.attention_size

    @property
    def expert_group(self) -> int:
        return self.rank // (self.size // self.expert_groups)


def split_of(option: Lookup, rank: int, size: int) -> Split:
    """`option` takes the installed release's option names."""
    from_dp_size = option("dp_size") if option("enable_dp_attention") else 1
    attention_groups = max(option("attn_dp_size") or 1, from_dp_size or 1)
    expert_groups = option("ep_size") or 1
    for name, groups in (("attn_dp_size", attention_groups), ("ep_size", expert_groups)):
        if groups < 1 or size % groups:
            message = (
                f"{name}={groups} does not divide the {size} rank(s) of tp_group. "
                f"Give a tp_group whose size is a multiple of it, or another {name}."
            )
            raise refusal("conflict", name, message)
    return Split(rank, size, attention_groups, expert_groups)


def tensor_parallel() -> Coordinator:
    """SGLang's group of the loaded model's ranks."""
    group: Coordinator = sglang("distributed.parallel_state._TP")
    return group


def split_of_runner(runner: Runner) -> Split:
    group = tensor_parallel()
    return split_of(lookup_in(runner.server_args), group.rank_in_group, group.world_size)


class Gather(Protocol):
    def __call__(self, value: Value, /) -> list[Value]:
        """The `value` of every rank. Every rank must call it."""


class Setup(NamedTuple):
    settings: dict[str, object]
    fingerprints: dict[str, int]  # of the weights that the rank read


def check_same_setup(on_ranks: list[Setup]) -> None:
    (settings, weights), *others = on_ranks
    for other_settings, other_weights in others:
        for name, value in settings.items():
            if other_settings[name] != value:
                message = (
                    f"The ranks of tp_group differ in {name}: {value} and {other_settings[name]}. "
                    "Give the same arguments on each."
                )
                raise refusal("conflict", "tp_group", message)
        for name, fingerprint in weights.items():
            if other_weights.get(name, fingerprint) != fingerprint:
                message = (
                    f"The ranks of tp_group read different values for {name}. "
                    "Give each of them the same checkpoint."
                )
                raise refusal("conflict", "model_path", message)
