"""The ranks that get a control call in the same step. They go on together, or stop together."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch.distributed as dist

from ..._base.errors import CompatError
from ..._model.load_errors import summary
from ..._runtime.symbols import optional, sglang


class Stop(BaseException):
    """Raised on all ranks together. It must pass the `except Exception` in SGLang's handlers."""


@contextmanager
def together() -> Iterator[None]:
    """If the block raises on any rank, all ranks stop."""
    problem = None
    try:
        yield
    except Exception as error:
        problem = str(error) if isinstance(error, CompatError) else summary(error)
    agree(problem)


def agree(problem: str | None) -> None:
    if problems := list(filter(None, gather(problem))):
        raise Stop(problems[0])


def gather(value: object) -> list[Any]:
    if own := optional("distributed.communication_op.control_request_all_gather_object"):
        return list(own(value))
    group = sglang("distributed.parallel_state.get_tp_group")()
    values = [value] * group.world_size
    if group.world_size > 1:
        dist.all_gather_object(values, value, group.cpu_group)
    return values
