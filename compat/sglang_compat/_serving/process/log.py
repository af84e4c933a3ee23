"""A server's output: shown without its secrets, and kept to tell why it stopped."""

from __future__ import annotations

import os
import re
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress

from ..._base.redaction import scrub

ERROR_PREFIX = "error: "  # marks a line of our own as the reason why the server stopped
_KEPT_LINES = 400
_KEPT_SECONDS = 120
_LONGEST_LINE = 1000
_STANDARD_ERROR = 2
# Older errors are mostly harmless ones from start-up, and later ones follow from the first.
_ERRORS_SHOWN = 4
# Errors that SGLang or Python log without a traceback.
_LOGGED_ERROR = re.compile(r"\[Errno \d+\]|^Fatal Python error|Initialization failed")


class Log:
    def __init__(self, secrets: Sequence[str]) -> None:
        self._secrets = secrets
        self._lines: deque[tuple[float, str]] = deque(maxlen=_KEPT_LINES)

    def copy_from(self, pipe: int) -> None:
        """Whole lines only, since a read may end in the middle of a secret."""
        pending = bytearray()
        while block := os.read(pipe, 1 << 16):
            pending += block
            if b"\n" in block or b"\r" in block:
                end = max(pending.rfind(b"\n"), pending.rfind(b"\r")) + 1
                self.write(pending[:end].decode(errors="replace"))
                del pending[:end]
        self.write(pending.decode(errors="replace"))

    def write(self, text: str) -> None:
        text = scrub(text, self._secrets)
        now = time.monotonic()
        self._lines.extend((now, line[:_LONGEST_LINE]) for line in text.splitlines() if line)
        data = memoryview(text.encode())
        with suppress(OSError):  # the server goes on if nobody reads its log
            while data:
                data = data[os.write(_STANDARD_ERROR, data) :]

    def recent(self) -> list[str]:
        lines = list(self._lines)
        return [line for at, line in lines if at >= lines[-1][0] - _KEPT_SECONDS]


def errors_in(lines: Iterable[str]) -> list[str]:
    """The last line of each traceback, which is the first one that is not indented."""
    errors = []
    in_traceback = is_from_a_request = False
    for line in lines:
        if "Exception in ASGI application" in line:  # the server survives those
            is_from_a_request = True
        elif "Traceback (most recent call last)" in line:
            in_traceback = True
        elif in_traceback and not line.startswith((" ", "[")):
            if not is_from_a_request:
                errors.append(line)
            in_traceback = is_from_a_request = False
        elif line.startswith(ERROR_PREFIX) or _LOGGED_ERROR.search(line):
            errors.append(line)
    return list(dict.fromkeys(errors))[-_ERRORS_SHOWN:]
