"""Start-up, warm translation, inspection, and growth with the number of flags."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

from timing import compare

import sglang_compat as sc

RELEASE = "1.0.1"
OPTIONS = json.loads((Path(__file__).parents[1] / "tests" / "specforge.json").read_text())


def process(program: str) -> Callable[[], object]:
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-W", "ignore", "-c", program]
    return partial(subprocess.run, command, env=env, check=True, capture_output=True)


def main() -> None:
    ours = process(f"import sglang_compat as sc; sc.translate({OPTIONS}, release='{RELEASE}')")
    bare = process("import packaging.version, dataclasses, json")
    compare("Fresh process / bare imports", ours, bare, 41, "at most 2")

    for written_for in (None, "0.5.9"):
        call = partial(sc.translate, OPTIONS, release=RELEASE, written_for=written_for)
        each = statistics.median(timeit.repeat(call, number=200, repeat=25)) / 200
        print(
            f"Warm translation, written_for={written_for}: {each * 1e6:.0f} us; goal: at most 200"
        )

    inspect = process("import sglang_compat; sglang_compat.get_release()")
    load = process("from sglang.srt.server_args import ServerArgs")
    compare(f"Inspecting {sc.get_release()} / importing it", inspect, load, 5, "under 0.1")

    def flags(count: int) -> Callable[[], object]:
        argv = ["--tp", "2", "--mem-frac=0.8", "--cuda-graph-bs", "1", "2", "--log-requests"]
        return lambda: sc.translate(argv=argv * (count // 4), release=RELEASE).argv

    compare("10,000 flags / 1,000 flags", flags(10_000), flags(1_000), 7, "about 10")


if __name__ == "__main__":
    main()
