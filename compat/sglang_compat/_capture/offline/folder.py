"""The command's output folder. Its files are the only record of what is done."""

from __future__ import annotations

import json
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..._base.errors import CompatError, UnsupportedError, refusal
from ..dataset import SUFFIX, sample_names
from ..sample import read_header
from ..sinks.folder import FolderSink
from .encoder import MAX_LENGTH
from .origin import Origin

_RECORD = "capture.json"


class Folder:
    def __init__(self, path: str) -> None:
        self.path = Path(path).absolute()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The lock ends with this process, however that ends."""
        import fcntl

        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / ".lock").open("w")
        except OSError as error:
            raise self._refusal(f"cannot be written: {error.strerror}") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise self._refusal("is being filled by another run. Wait for it") from None
            except OSError:
                pass  # some network file systems have no locks
            yield

    def names_within(self, rows: Collection[str]) -> list[str]:
        """The stored samples. Each must be that of one of `rows`."""
        names = sample_names(str(self.path))
        if other := next((name for name in names if name not in rows), None):
            raise self._refusal(
                f"holds other data: {other}{SUFFIX} belongs to no row. You may add rows at the "
                "end, or correct a skipped row in its place. Restore the data"
            )
        return names

    def resume(self, rows: Collection[str], origin: Origin) -> set[str]:
        """The names of the whole samples, once it is certain that `origin` made them."""
        names = self.names_within(rows)
        recorded = self._recorded() if names else origin
        limits = recorded.settings.get(MAX_LENGTH), origin.settings[MAX_LENGTH]
        self._require_same(recorded.with_settings({MAX_LENGTH: limits[1]}), origin)
        for unfinished in self.path.glob(".*.part"):
            unfinished.unlink(missing_ok=True)
        whole = set()
        for name in names:
            try:
                header = read_header(self.file(name))
            except UnsupportedError:
                raise
            except CompatError:  # cut short, as by a copy that was stopped
                self.file(name).unlink()
                continue
            if difference := origin.difference_of_sample(header.metadata):
                raise self._refusal(f"has {name}{SUFFIX} with {difference}. Delete that file")
            if _may_differ(header.shapes["input_ids"][1], *limits):
                self._require_same(recorded, origin)
            whole.add(name)
        if not names or recorded.with_settings(origin.settings) != recorded:
            self._record(recorded.with_settings(origin.settings))
        return whole

    def file(self, name: str) -> Path:
        return self.path / f"{name}{SUFFIX}"

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path).free

    def _require_same(self, recorded: Origin, origin: Origin) -> None:
        if difference := recorded.difference(origin):
            raise self._refusal(f"was captured with {difference}. Use the same as before")

    def _record(self, origin: Origin) -> None:
        record, text = self.path / _RECORD, json.dumps(origin._asdict())
        if record.exists():
            self._recorded()  # it may be a file of the user's
        try:
            FolderSink(str(self.path)).write_file(record, [memoryview(text.encode())], replace=True)
        except OSError as error:
            raise self._refusal(f"cannot be written: {error.strerror}. Make room") from None

    def _recorded(self) -> Origin:
        with suppress(OSError, ValueError, TypeError):
            return Origin(**json.loads((self.path / _RECORD).read_bytes()))
        raise self._refusal(f"has no valid {_RECORD} to say what made its samples. Restore it")

    def _refusal(self, text: str) -> CompatError:
        return refusal("conflict", "--out", f"{self.path} {text}, or give another --out.")


def _may_differ(length: int, old: int | None, new: int | None) -> bool:
    """Whether another --max-length might have given another sample."""
    return old != new and (length == old or length > (new or length))
