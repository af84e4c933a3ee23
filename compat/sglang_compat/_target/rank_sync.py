"""Synchronises the ranks of one target, so that none of them waits for a rank that failed.

A rank that fails writes its error to the trainer's store, and aborts its groups. The store
stays usable, so the others can read why.
"""

from __future__ import annotations

import itertools
import threading
import time
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch.distributed.distributed_c10d import _get_process_group_store

from .._base.errors import CompatError, refusal
from .._model.load_errors import raised_in, summary
from .._model.parallel import Layout

Value = TypeVar("Value")
_POLL_SECONDS = 0.2
_REFUSED = -1  # a digest is never negative
_UNUSED_TAG = 0x5C0
_RELOAD = "The target must be reloaded: close it on every rank, and call load_target again."
# The ranks of a group all count their loads, so they get the same name without communicating.
_loads: defaultdict[tuple[int, ...], Iterator[int]] = defaultdict(itertools.count)


class _PendingRefusal(NamedTuple):
    """This rank refused its input, and did not wait for the others to learn of it."""

    work: dist.Work
    description: str


class RankSync:
    """With one rank, nothing here waits or fails."""

    def __init__(self, layout: Layout, tp_group: dist.ProcessGroup | None) -> None:
        self.layout = layout
        self.name = f"sglang_compat_{layout.ranks[0]}_{layout.size}_{next(_loads[layout.ranks])}"
        self._alone = layout.size == 1
        # Torch 2.8 has no public way to a group's store.
        self._store = None if self._alone else _get_process_group_store(tp_group)
        self._barriers = itertools.count()
        self._groups: list[tuple[dist.ProcessGroup, str]] = []
        self._abort_lock = threading.Lock()
        self._cpu_group: dist.ProcessGroup | None = None
        self._device_group: dist.ProcessGroup | None = None
        self._device = torch.device("cpu")
        self._pending_refusal: _PendingRefusal | None = None
        self._broken_by: str | None = None

    def watch(self, group: dist.ProcessGroup) -> None:
        """`group` is aborted when a rank fails."""
        if group.size() > 1:
            with self._abort_lock:
                self._groups.append((group, dist.get_backend(group)))

    def connect(
        self, cpu_group: dist.ProcessGroup, device_group: dist.ProcessGroup, device: torch.device
    ) -> None:
        self._cpu_group, self._device_group, self._device = cpu_group, device_group, device
        if not self._alone:
            # NCCL connects at its first call, and cannot be interrupted while it does.
            self._finish_step()

    def barrier(self, timeout: timedelta) -> None:
        """A barrier that needs no group, and that another rank's failure ends."""
        if self._store is None:
            return
        key = f"{self.name}/barrier/{next(self._barriers)}"
        deadline = time.monotonic() + timeout.total_seconds()
        self._store.add(key, 1)
        pause = 0.001
        while True:
            all_came = self._store.add(key, 0) == self.layout.size
            if failure := self._read("failure"):  # one that came may have given up since
                raise refusal("invalid", "tp_group", f"{failure} {_RELOAD}")
            if all_came:
                return
            if time.monotonic() > deadline:
                message = (
                    f"Not every rank of tp_group called load_target within {timeout}. "
                    "Call it on each of them, or give a larger dist_timeout."
                )
                raise refusal("invalid", "tp_group", message)
            time.sleep(pause)
            pause = min(2 * pause, _POLL_SECONDS)

    @contextmanager
    def step(self) -> Iterator[None]:
        """A step that every rank runs. It succeeds on all of them, or raises on all of them."""
        if self._alone:
            yield
            return
        with self._failing_together():
            finished = threading.Event()
            threading.Thread(target=self._abort_on_failure, args=(finished,), daemon=True).start()
            try:
                yield
                self._finish_step()
            finally:
                finished.set()

    @contextmanager
    def local_step(self) -> Iterator[list[list[int]]]:
        """A step that uses no group. It adds to the list what must be the same on every rank.

        If it fails anywhere, or the lists differ, every rank raises and the target still works.
        """
        shared: list[list[int]] = []
        if self._alone:
            yield shared
            return
        self._require_unbroken()
        digests = torch.zeros(self.layout.size, dtype=torch.int64, device="cpu")
        try:
            yield shared
            parts = (array("q", [len(numbers), *numbers]) for numbers in shared)
            digests[self.layout.rank] = zlib.crc32(b"".join(parts))
        except Exception as error:
            digests[self.layout.rank] = _REFUSED
            with suppress(RuntimeError):  # the ranks that are gone need not be told
                assert self._store is not None
                self._store.set(f"{self.name}/refusal/{self.layout.rank}", self._describe(error))
                work = dist.all_reduce(digests, group=self._cpu_group, async_op=True)
                self._pending_refusal = _PendingRefusal(work, self._describe(error))
            raise
        with self._failing_together():
            dist.all_reduce(digests, group=self._cpu_group)
        found = digests.tolist()
        if _REFUSED in found:
            cause = self._read(f"refusal/{found.index(_REFUSED)}") or "Another rank failed."
            raise refusal("invalid", "input_ids", f"{cause} The target can still be used.")
        if len(set(found)) > 1:
            message = (
                "The ranks of tp_group passed different batches, or made different calls. "
                "Pass the same batch on each."
            )
            raise refusal("invalid", "input_ids", message)

    def gathered(self, value: Value) -> list[Value]:
        """Every rank's `value`, which is small and on the CPU. Call it inside `step`."""
        values = [value] * self.layout.size
        if not self._alone:
            dist.all_gather_object(values, value, group=self._cpu_group)
        return values

    def disconnect(self) -> None:
        """After this, destroying the groups waits for no other rank."""
        if self._pending_refusal and not self._pending_refusal.work.is_completed():
            self._report(self._pending_refusal.description)
            self._abort()
        self._abort(only="nccl")
        self._groups.clear()
        self._cpu_group = self._device_group = self._pending_refusal = None

    @contextmanager
    def _failing_together(self) -> Iterator[None]:
        self._require_unbroken()
        try:
            yield
        except BaseException as error:
            in_a_collective = raised_in(error, module="torch.distributed.")
            lost_contact = in_a_collective and not isinstance(error, CompatError)
            if not lost_contact:
                self._broken_by = self._describe(error)
            else:
                self._broken_by = self._read("failure") or (
                    f"Rank {self.layout.global_rank} lost contact with another rank of tp_group, "
                    "which died, closed its target, or took longer than dist_timeout. "
                    f"The error was {summary(error)}"
                )
            self._report(self._broken_by)
            self._abort()
            if lost_contact:
                raise refusal("invalid", "tp_group", f"{self._broken_by} {_RELOAD}") from error
            raise

    def _require_unbroken(self) -> None:
        if self._broken_by is not None:
            raise refusal("invalid", "target", f"{_RELOAD} Earlier: {self._broken_by}")

    def _finish_step(self) -> None:
        if self._device.type != "cpu":
            # Kernels run behind the host, and an aborted collective leaves garbage, not an error.
            done = torch.ones(1, device=self._device)
            dist.all_reduce(done, group=self._device_group)
            done.item()
        dist.barrier(group=self._cpu_group)

    def _abort_on_failure(self, finished: threading.Event) -> None:
        """A rank that waits in an NCCL kernel does not notice that its peer has gone."""
        while not finished.wait(_POLL_SECONDS):
            if self._read("failure"):
                self._abort()
                return

    def _abort(self, only: str | None = None) -> None:
        with self._abort_lock:
            # Gloo first: a rank whose NCCL work was aborted must not pass the closing barrier.
            for group, backend in sorted(self._groups, key=lambda pair: pair[1] != "gloo"):
                if only in (None, backend):
                    self._groups.remove((group, backend))
                    if backend == "gloo":
                        _abort_gloo(group)
                    else:
                        group.abort()

    def _describe(self, error: BaseException) -> str:
        return f"Rank {self.layout.global_rank} failed with {summary(error)}"

    def _report(self, failure: str) -> None:
        """Only the first report is kept, because later failures may only follow from it."""
        assert self._store is not None
        with suppress(RuntimeError):  # the store ends with the rank that hosts it
            self._store.compare_set(f"{self.name}/failure", "", failure)

    def _read(self, name: str) -> str | None:
        assert self._store is not None
        with suppress(RuntimeError):
            if self._store.check([f"{self.name}/{name}"]):
                return str(self._store.get(f"{self.name}/{name}").decode())
        return None


def _abort_gloo(group: dist.ProcessGroup) -> None:
    """Gloo has no abort, but it closes all of a group's connections when a receive times out."""
    for peer in range(group.size()):
        if peer != group.rank():
            with suppress(RuntimeError):
                nothing = torch.empty(1, device="cpu")
                group.recv([nothing], peer, _UNUSED_TAG).wait(timedelta(milliseconds=1))
