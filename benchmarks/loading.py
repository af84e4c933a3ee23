"""What the load checks add to `load_target`, on a CPU."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import wraps
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROCESSES = 3


def loads(path: str, dtype: str) -> list[tuple[float, float]]:
    """The seconds of two loads in a row, each with the part of it that the checks took.

    The first imports SGLang, as a trainer's load does. Torch is imported before it.
    """
    import sglang_compat as sc
    from sglang_compat._model.preparation import Preparation
    from sglang_compat._model.validation.incoming_weights import IncomingWeights
    from sglang_compat._model.validation.missing_weights import WeightWatch

    in_checks: list[float] = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*args: Any) -> Any:
            start = time.perf_counter()
            result = function(*args)
            in_checks.append(time.perf_counter() - start)
            return result

        return call

    for owner, names in (
        (Preparation, ("check",)),
        (WeightWatch, ("_place_marks", "_read_marks")),
        (IncomingWeights, ("_check_no_duplicate", "_mismatch")),
    ):
        for name in names:
            setattr(owner, name, timed(getattr(owner, name)))
    seconds = []
    for _ in range(2):
        in_checks.clear()
        start = time.perf_counter()
        with sc.load_target(path, device="cpu", attention_backend="torch_native", dtype=dtype):
            seconds.append((time.perf_counter() - start, sum(in_checks)))
    return seconds


def main() -> None:
    from huggingface_hub import snapshot_download

    path = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    for dtype in ("float32", "bfloat16"):
        command = [sys.executable, __file__, path, dtype]
        outputs = [
            subprocess.run(command, capture_output=True, check=True) for _ in range(PROCESSES)
        ]
        runs = [json.loads(output.stdout.splitlines()[-1]) for output in outputs]
        for index, (title, goal) in enumerate((("First", "under 1.1"), ("Second", "none"))):
            totals, checks = zip(*(run[index] for run in runs), strict=True)
            ratios = [total / (total - part) for total, part in zip(totals, checks, strict=True)]
            print(
                f"{title} load in {dtype}: {statistics.median(totals):.2f} s, of which checks "
                f"{statistics.median(checks):.2f} s; ratio {statistics.median(ratios):.3f} "
                f"({min(ratios):.3f} to {max(ratios):.3f}); goal: {goal}"
            )


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(loads(*sys.argv[1:])))
    else:
        main()
