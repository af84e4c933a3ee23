"""A folder with one safetensors file for each sample."""

from __future__ import annotations

import errno
import os
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path

from ..._base.errors import refusal
from ..sample import Sample, to_bytes

_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


class FolderSink:
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            message = f"Cannot write to the sink {folder}: {error.strerror}. Give another folder."
            raise refusal("invalid", "sink", message) from None

    def write(self, sample: Sample, replace: bool, is_late: Callable[[], bool]) -> None:
        path = self._path(sample)
        path.parent.mkdir(exist_ok=True)
        temporary = path.with_name(f".{uuid.uuid4().hex}.part")
        try:
            with temporary.open("xb") as file:
                file.write(to_bytes(sample))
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

    def _path(self, sample: Sample) -> Path:
        store, name = _escaped(sample.store_id or ""), _escaped(sample.sample_id)
        return self._folder / store / f"{name}.safetensors"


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
