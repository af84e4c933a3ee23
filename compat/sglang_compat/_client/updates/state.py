"""What an update keeps track of, in a server's layer or else in its client."""

from __future__ import annotations

import asyncio
import os
import socket
import threading
from collections.abc import Iterable

from ..._base.errors import refusal
from ..waiting import is_blocking

UNNAMED = "*"  # stands for weights that changed by a route which does not tell their names
OF_THE_DRAFT = "the draft's "  # stands before the names of its weights

HAS_ENDED = (
    "A weight update has failed and ended, or was cancelled, and this call may belong to it. "
    "Start a new one, or call cancel_weight_update() first."
)


def this_caller() -> str:
    """A thread of a blocking client, or a task of an asynchronous one."""
    task = None if is_blocking() else asyncio.current_task()
    # An address is used again once its task has ended, and a user may give many tasks one name.
    within = f"{id(task)}:{task.get_name()}" if task else threading.get_ident()
    return f"{socket.gethostname()}:{os.getpid()}:{within}"


class LateCalls:
    """Buckets of an abandoned update may still be on their way, from other tasks or processes.

    As updates of their own they would mix two versions. So until the next update begins, only a
    caller that has itself ended or cancelled the abandoned one may send a call alone.
    """

    def __init__(self) -> None:
        self._informed: set[str | None] | None = None

    def expect(self) -> None:
        self._informed = set()

    def inform(self, caller: str | None) -> None:
        if self._informed is not None:
            self._informed.add(caller)

    def forget(self) -> None:
        self._informed = None

    def may_come_from(self, caller: str | None) -> bool:
        return self._informed is not None and caller not in self._informed


def as_ignored(names: Iterable[str]) -> list[str]:
    """Names that models skip. A refused broadcast must still be received under some name.

    Otherwise its sender would wait, and the next update would get its tensors.
    """
    return [f"model.layers.0.refused_{index}.rotary_emb.inv_freq" for index, _ in enumerate(names)]


def one_version(earlier: str | None, given: object) -> str | None:
    """SGLang would set a call's version at once, before the other calls have succeeded."""
    if given is None:
        return earlier
    if earlier not in (None, str(given)):
        message = f"This update has two versions, {earlier} and {given}. Give only one."
        raise refusal("conflict", "weight_version", message)
    return str(given)


class MixedWeights:
    """The weights that a failed update has left beside those of another version."""

    def __init__(self) -> None:
        self._sent: set[str] = set()  # by the update that is open
        self._whole: set[str] = set()  # the models that it has loaded in full
        self._to_mend: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._to_mend)

    @property
    def would_be_mended(self) -> bool:
        """If the open update succeeded now."""
        return not self._not_mended()

    @property
    def sent(self) -> frozenset[str]:
        return frozenset(self._sent)

    def note(self, names: Iterable[str], *, whole: str | None = None) -> None:
        """These weights may have been written. The model `whole` has got a full checkpoint."""
        self._sent.update(names)
        self._whole.update([whole] if whole else [])

    def raise_if_any(self) -> None:
        if self:
            raise refusal("invalid", "weight_update", str(self))

    def update_succeeded(self) -> None:
        self._to_mend = self._not_mended()
        self._sent, self._whole = set(), set()

    def update_failed(self) -> None:
        self._to_mend |= self._sent
        self._sent, self._whole = set(), set()

    def _not_mended(self) -> set[str]:
        return {
            name
            for name in self._to_mend - self._sent
            if ("draft" if name.startswith(OF_THE_DRAFT) else "target") not in self._whole
        }

    def __str__(self) -> str:
        if not self._to_mend:
            return "The weights are unchanged."
        names = sorted(self._to_mend - {UNNAMED})
        which = f" ({len(names)} of them, such as {names[0]})" if names else ""
        return (
            "The weights are partly changed, so the server answers no request. Send the weights "
            f"of the failed update again{which}, or update from a whole checkpoint."
        )
