"""What capture costs a server, on a CPU."""

from __future__ import annotations

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from launch import OPTIONS, model_folder
from timing import compare

import sglang_compat as sc

ONE_TOKEN = {"temperature": 0, "max_new_tokens": 1}
ROWS, LENGTH, LONG = 8, 128, 2048


def prompts(rows: int, length: int) -> torch.Tensor:
    """New ones each time, so that plain prefill finds nothing in the cache."""
    return torch.randint(1000, 49000, (rows, length))


def throughput(server: sc.CaptureServer) -> None:
    names = [str(row) for row in range(ROWS)]

    def plain() -> None:
        server.generate(input_ids=prompts(ROWS, LENGTH), sampling_params=ONE_TOKEN)

    contenders = {
        "bytes": lambda: server.capture(prompts(ROWS, LENGTH)),
        "a folder": lambda: server.store(names, prompts(ROWS, LENGTH)),
    }
    for sink, capture in contenders.items():
        # The ratio of the times is the inverse of the ratio of the tokens a second.
        compare(f"Plain prefill / capture to {sink}", plain, capture, 15, "at least 0.95")


def time_outside_the_pass(server: sc.CaptureServer, passes: Path) -> None:
    def outside(call: Callable[[], object]) -> float:
        passes.write_text("")
        start = time.perf_counter()
        call()
        seconds = time.perf_counter() - start
        return seconds - sum(map(float, passes.read_text().split()))

    def as_lists() -> None:
        ids = prompts(1, LONG)[0]
        reply = server.generate(input_ids=ids, sampling_params=ONE_TOKEN, return_hidden_states=True)
        assert len(torch.tensor(reply["meta_info"]["hidden_states"][0])) == LONG

    rounds = [
        (outside(lambda: server.capture(prompts(1, LONG))), outside(as_lists)) for _ in range(4)
    ][1:]
    ratios = [first / second for first, second in rounds]
    first, second = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"Outside the pass, capture / return_hidden_states: {first:.3f} s / {second:.3f} s, ratio "
        f"{statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f}); goal: 0.05"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["BENCHMARK_FOLDER"] = folder
        options = {**OPTIONS, "chunked_prefill_size": LONG, "enable_return_hidden_states": True}
        with sc.launch_target(model_folder(), sink="timed_sink:write", **options) as server:
            throughput(server)
            time_outside_the_pass(server, Path(folder, "passes"))


if __name__ == "__main__":
    main()
