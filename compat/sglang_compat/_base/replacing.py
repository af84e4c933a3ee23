"""Writes a user's file whole or not at all."""

from __future__ import annotations

import os
import stat
import tempfile
from contextlib import suppress

from .files import UnreadableError, read_bytes


def replace_file(path: str, old: bytes, new: bytes) -> None:
    real = os.path.realpath(path)
    try:
        status = os.stat(real)
        if not os.access(real, os.W_OK):
            raise UnreadableError("it is read-only")
        handle, spare = tempfile.mkstemp(dir=os.path.dirname(real), prefix=".sglang-compat-")
        os.close(handle)
        try:
            # A new file would leave the other hard links with the old text.
            can_be_replaced = status.st_nlink == 1 and _copy_attributes(real, status, spare)
            _write(spare, new if can_be_replaced else old)
            if read_bytes(real) != old:
                raise UnreadableError("it changed while it was being checked; run again")
            if can_be_replaced:
                os.replace(spare, real)
                return
        except BaseException:
            os.unlink(spare)
            raise
        _overwrite(real, old, new, backup=spare)
    except OSError as error:
        raise UnreadableError(error.strerror or str(error)) from None


def _copy_attributes(source: str, status: os.stat_result, copy: str) -> bool:
    names = []
    with suppress(OSError, AttributeError):  # not every system has extended attributes
        names = os.listxattr(source)
    try:
        if hasattr(os, "chown"):
            os.chown(copy, status.st_uid, status.st_gid)
        for name in names:
            os.setxattr(copy, name, os.getxattr(source, name))
        os.chmod(copy, stat.S_IMODE(status.st_mode))
    except OSError:
        return False
    return True


def _write(path: str, content: bytes) -> None:
    with open(path, "r+b") as file:
        file.write(content)
        file.truncate()
        file.flush()
        os.fsync(file.fileno())


def _overwrite(path: str, old: bytes, new: bytes, backup: str) -> None:
    try:
        _write(path, new)
    except BaseException:
        try:
            _write(path, old)
        except OSError as error:
            raise UnreadableError(f"{error.strerror}; its old text is in {backup}") from None
        os.unlink(backup)
        raise
    os.unlink(backup)
