"""Says what a long run is doing."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_EVERY_SECONDS = 15.0


@contextmanager
def step(title: str, *, shown: bool = True) -> Iterator[None]:
    """Prints whole lines to stderr, so that they read well in a job's log."""
    if not shown:
        yield
        return
    start, finished = time.monotonic(), threading.Event()

    def remind() -> None:
        while not finished.wait(_EVERY_SECONDS):
            print(f"{title}: {time.monotonic() - start:.0f} s so far", file=sys.stderr, flush=True)

    print(f"{title}...", file=sys.stderr, flush=True)
    threading.Thread(target=remind, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
