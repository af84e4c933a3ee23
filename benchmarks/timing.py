"""Times contenders in turns, so that a change in the machine's load falls on all alike."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping


def samples(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, list[float]]:
    """Seconds per call, after one call each to warm up."""
    timings: dict[str, list[float]] = {name: [] for name in contenders}
    for turn in range(rounds + 1):
        for name in list(contenders)[:: 1 if turn % 2 else -1]:
            start = time.perf_counter()
            contenders[name]()
            timings[name].append(time.perf_counter() - start)
    return {name: seconds[1:] for name, seconds in timings.items()}


def compare(
    title: str, ours: Callable[[], object], theirs: Callable[[], object], rounds: int, goal: str
) -> None:
    """Prints both medians, and the median and quartiles of the ratio within a round."""
    timings = samples({"ours": ours, "theirs": theirs}, rounds)
    ratios = [a / b for a, b in zip(timings["ours"], timings["theirs"], strict=True)]
    low, ratio, high = statistics.quantiles(ratios)
    first, second = (1e3 * statistics.median(timings[side]) for side in ("ours", "theirs"))
    spread = f"{ratio:.3f} ({low:.3f} to {high:.3f})"
    print(f"{title}: {first:.1f} ms / {second:.1f} ms, ratio {spread}; goal: {goal}", flush=True)
