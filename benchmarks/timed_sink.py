"""A folder sink for `capture_server.py`. Importing it also times the scheduler's decoder stack."""

from __future__ import annotations

import os
import time
from typing import Any

from sglang.srt.models.llama import LlamaModel

from sglang_compat import Sample
from sglang_compat._capture.sinks.folder import FolderSink

_FOLDER = os.environ["BENCHMARK_FOLDER"]
_forward, _sink = LlamaModel.forward, FolderSink(_FOLDER)


def _timed_forward(*args: Any, **kwargs: Any) -> Any:
    start = time.perf_counter()
    result = _forward(*args, **kwargs)
    with open(os.path.join(_FOLDER, "passes"), "a") as file:
        print(time.perf_counter() - start, file=file)
    return result


LlamaModel.forward = _timed_forward


def write(sample: Sample) -> None:
    _sink.write(sample, replace=True, is_late=lambda: False)
