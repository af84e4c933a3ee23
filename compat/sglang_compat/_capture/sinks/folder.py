"""A folder with one safetensors file for each sample."""

from __future__ import annotations

import errno
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from ..._base.errors import refusal
from ..sample import Sample, to_buffers

_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)
_UNFINISHED = f".{'[0-9a-f]' * 32}.part"
_ABANDONED_SECONDS = 600  # a younger file may be another server's, which still writes it


class FolderSink:
    threads = 4  # one could not keep up with a GPU, as it also sums and waits for the disk

    def __init__(self, folder: str) -> None:
        self.folder = Path(folder)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            message = f"Cannot write to the sink {folder}: {error.strerror}. Give another folder."
            raise refusal("invalid", "sink", message) from None

    def remove_abandoned(self) -> None:
        """The files that a killed server had begun."""
        for path in (*self.folder.glob(_UNFINISHED), *self.folder.glob(f"*/{_UNFINISHED}")):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()

    def write(self, sample: Sample, replace: bool, is_late: Callable[[], bool]) -> None:
        path = path_of(self.folder, sample.sample_id, sample.store_id)
        self.write_file(path, to_buffers(sample), replace, is_late)

    def write_file(
        self,
        path: Path,
        parts: Iterable[bytearray | memoryview],
        replace: bool,
        is_late: Callable[[], bool] = lambda: False,
    ) -> None:
        path.parent.mkdir(exist_ok=True)
        temporary = path.with_name(f".{uuid.uuid4().hex}.part")
        try:
            with temporary.open("xb") as file:
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())  # some file systems report a full disk only here
            if is_late():
                return
            if replace:
                temporary.replace(path)
            else:
                _publish_new(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)


def path_of(folder: str | os.PathLike[str], name: str, store_id: str | None = None) -> Path:
    return Path(folder, _escaped(store_id or ""), f"{_escaped(name)}.safetensors")


def _escaped(name: str) -> str:
    return name.replace("%", "%25").replace("/", "%2F")


def _publish_new(temporary: Path, path: Path) -> None:
    """A link fails if the name is taken, even when another scheduler took it just now."""
    try:
        os.link(temporary, path)
        return
    except FileExistsError:
        pass
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        if not path.exists():
            temporary.rename(path)
            return
    raise FileExistsError("a sample with this name exists; use another name, or set replace")
