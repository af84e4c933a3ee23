"""Writes a fixed file."""

from __future__ import annotations

import os
import stat
import tempfile
from contextlib import suppress

from .._files import UnreadableError, read_bytes


def replace_file(path: str, old: bytes, new: bytes) -> None:
    """Writes all of `new` or nothing, keeping the file's mode and owner, and any link to it."""
    real = os.path.realpath(path)
    try:
        status = os.stat(real)
        if not os.access(real, os.W_OK):
            raise UnreadableError("it is read-only")
        handle, draft = tempfile.mkstemp(dir=os.path.dirname(real), prefix=".sglang-compat-")
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(new)
                file.flush()
                os.fsync(handle)
            if hasattr(os, "chown"):
                with suppress(PermissionError):
                    os.chown(draft, status.st_uid, status.st_gid)
            os.chmod(draft, stat.S_IMODE(status.st_mode))
            if read_bytes(real) != old:
                raise UnreadableError("it changed while it was being checked; run again")
            os.replace(draft, real)
        except BaseException:
            os.unlink(draft)
            raise
    except OSError as error:
        raise UnreadableError(error.strerror or str(error)) from None
