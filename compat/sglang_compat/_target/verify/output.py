"""What a command that verifies shows while it works: its progress, and its errors."""

from __future__ import annotations

import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import torch

from ..._base.errors import CompatError, refusal
from ..._model.load_errors import summary

_EVERY_SECONDS = 15.0


@contextmanager
def any_error_as_a_refusal(if_too_large: str) -> Iterator[None]:
    """An error that escaped would exit with 1, which means a mismatch."""
    try:
        yield
    except CompatError:
        raise
    except Exception as error:
        traceback.print_exc()
        remedy = if_too_large if isinstance(error, torch.OutOfMemoryError) else "Check the flags"
        message = f"Nothing was compared. {summary(error)} {remedy}, or see the traceback above."
        raise refusal("invalid", "verify", message) from error


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Gloo, NCCL and SGLang print to stdout, which is kept for the report."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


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
