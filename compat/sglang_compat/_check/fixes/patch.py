"""Prints the fixes as a patch."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path

from ..files import git

_NEEDS_ESCAPE = re.compile(rb'[\x00-\x1f"\\\x7f-\xff]')
# Whatever the user's settings are, the patch has the file's own bytes.
_SETTINGS = ("-c", "core.autocrlf=false", "-c", f"core.attributesFile={os.devnull}")
_DIFF = ("diff", "--no-index", "--no-ext-diff", "--no-color", "--text", "-U3", "old", "new")


def unified_diff(path: str, old: bytes, new: bytes) -> bytes:
    """`difflib` would take quadratic time."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "old").write_bytes(old)
        Path(scratch, "new").write_bytes(new)
        patch = git(scratch, *_SETTINGS, *_DIFF, statuses=(1,)).stdout
    name = os.fsencode(os.path.relpath(os.path.realpath(path)))
    header = b"--- %s\n+++ %s" % (_quoted(b"a/" + name), _quoted(b"b/" + name))
    return header + patch[patch.index(b"\n@@ ") :]


def _quoted(name: bytes) -> bytes:
    if _NEEDS_ESCAPE.search(name):
        return b'"%s"' % _NEEDS_ESCAPE.sub(lambda match: b"\\%03o" % match[0][0], name)
    return name + b"\t" if b" " in name else name
