"""Times contenders in turns, so that a change in the machine's load falls on all alike."""

from __future__ import annotations

import resource
import statistics
import time
from collections.abc import Callable, Mapping


def cpu_time() -> float:
    """Of this process, and of its children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def samples(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, list[float]]:
    """Seconds per call, after one call each to warm up."""
    timings: dict[str, list[float]] = {name: [] for name in contenders}
    for turn in range(rounds + 1):
        for name in list(contenders)[:: 1 if turn % 2 else -1]:
            start = clock()
            contenders[name]()
            timings[name].append(clock() - start)
    return {name: seconds[1:] for name, seconds in timings.items()}


def compare(
    title: str,
    ours: Callable[[], object],
    theirs: Callable[[], object],
    rounds: int,
    goal: str,
    clock: Callable[[], float] = time.perf_counter,
) -> None:
    """Prints both medians, and the median and quartiles of the ratio within a round."""
    timings = samples({"ours": ours, "theirs": theirs}, rounds, clock)
    ratios = [a / b for a, b in zip(timings["ours"], timings["theirs"], strict=True)]
    low, ratio, high = statistics.quantiles(ratios)
    first, second = (1e3 * statistics.median(timings[side]) for side in ("ours", "theirs"))
    spread = f"{ratio:.3f} ({low:.3f} to {high:.3f})"
    print(f"{title}: {first:.1f} ms / {second:.1f} ms, ratio {spread}; goal: {goal}", flush=True)
