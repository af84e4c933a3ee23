"""`Worker`, which a worker extension gets, and the name of the extension's class."""

from __future__ import annotations

import pkgutil
import re
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, NamedTuple

from .._base.errors import refusal
from .._client.updates.loads import Model, checked_model
from .._client.updates.payloads import NamedTensors, Pairs, as_pairs

if TYPE_CHECKING:
    import torch

_OPTION = "worker_extension"
_NAME = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


class Ranks(NamedTuple):
    tp_rank: int
    tp_size: int
    pp_rank: int
    pp_size: int
    dp_rank: int


class Worker:
    """One rank of a server, as your worker extension sees it.

    Give your class as `worker_extension` to `launch`, `engine` or `launch_target`. It must be at
    the top level of a module that every node can import. After the model has loaded, each rank
    makes one object of it, with its `Worker` as the argument. `call_workers` runs its methods.

    Attributes:
        device: The device of this rank's model.
        tp_rank, tp_size, pp_rank, pp_size, dp_rank: This rank's place.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        device: torch.device,
        ranks: Ranks,
        load: Callable[[Pairs, Model], None],
    ) -> None:
        self._model, self._load = model, load
        self.device = device
        self.tp_rank, self.tp_size, self.pp_rank, self.pp_size, self.dp_rank = ranks
        self.has_shown_model = False

    @property
    def model(self) -> torch.nn.Module:
        """SGLang's target model, with this rank's shards.

        To write into its tensors yourself, call your method inside `weight_update`, which waits
        for the running requests. Only `load_weights` checks what it writes.
        """
        self.has_shown_model = True
        return self._model

    def load_weights(self, named: NamedTensors, *, model: Model = "target") -> None:
        """Load whole tensors under their checkpoint names. Every rank calls it, equally often.

        It waits until the running requests have ended, and is checked like any update.
        """
        if not isinstance(named, Collection):  # a generator may reuse one buffer for all tensors
            named = [(name, tensor.clone()) for name, tensor in named]
        self._load(as_pairs(named) if len(named) else [], checked_model(model))


def extension_name(given: object) -> str | None:
    """As "module:Class". `given` is that text, or the class itself."""
    if given is None:
        return None
    name = f"{given.__module__}:{given.__qualname__}" if isinstance(given, type) else given
    if not isinstance(name, str) or not _NAME.fullmatch(name) or name.startswith("__main__:"):
        message = (
            f"{_OPTION} must be 'module:Class'. The workers import it, so define it at the top "
            "level of a module, and not in the main script."
        )
        raise refusal("invalid", _OPTION, message)
    return name


def extension_class(name: str) -> type:
    try:
        found = pkgutil.resolve_name(name)
    except Exception as error:  # the module's own code runs
        message = (
            f"Cannot import the worker extension {name}: {error}. Install its module on every "
            "node, or add its folder to PYTHONPATH."
        )
        raise refusal("invalid", _OPTION, message) from error
    if not isinstance(found, type):
        raise refusal("invalid", _OPTION, f"The worker extension {name} must be a class.")
    return found
