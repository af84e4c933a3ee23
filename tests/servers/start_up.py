"""Makes servers start sooner. Nearly all of a start is spent on importing SGLang."""

import importlib.util
import multiprocessing
import os
from contextlib import contextmanager
from pathlib import Path

import pytest
from cpu_standins import FORK_VARIABLE

from sglang_compat._releases import catalogue

_RELEASE = os.environ.get("EXPECTED_SGLANG", "").partition("-")[2]
RUNS_EVERY_TEST = _RELEASE in ("0.5.14", catalogue.versions()[-1])
_SKIPPED_MODELS = "SGLANG_DISABLED_MODEL_ARCHS"
_TESTED_MODELS = {"llama", "qwen3", "qwen3_moe", "qwen3_vl"}


def make_fast():
    """SGLang's launcher forks its workers, so they need not import SGLang again."""
    os.environ.setdefault(FORK_VARIABLE, "1")
    if RUNS_EVERY_TEST:  # these start many schedulers, and each would import every model
        folder = Path(importlib.util.find_spec("sglang").origin).parent / "srt" / "models"
        others = {file.stem for file in folder.glob("*.py")} - _TESTED_MODELS
        os.environ[_SKIPPED_MODELS] = ",".join(sorted(others))


@contextmanager
def unchanged_on_two_releases():
    """There, a server that starts in this block spawns its workers, as a user's does."""
    with pytest.MonkeyPatch.context() as patch:
        if RUNS_EVERY_TEST:
            patch.delenv(FORK_VARIABLE)
            patch.delenv(_SKIPPED_MODELS)
        yield


def fork_workers_of_engines():
    """For a program that builds an `Engine`, and does not use SGLang's launcher."""
    multiprocessing.set_start_method("fork", force=True)
    multiprocessing.set_start_method = lambda *args, **kwargs: None
