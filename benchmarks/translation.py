"""Start-up, warm translation, inspection, and growth with the number of flags."""

from __future__ import annotations

import json
import os
import shlex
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
TWENTY_FLAGS = shlex.split(
    "--tp-size 8 --dp-size 4 --enable-dp-attention --ep-size 8 --mem-fraction-static 0.7 "
    "--cuda-graph-max-bs 32 --attention-backend triton --context-length 8192 --page-size 16 "
    "--max-running-requests 64 --chunked-prefill-size 4096 --disable-radix-cache --dtype bfloat16 "
    "--enable-metrics --log-level info --watchdog-timeout 600 --enable-dp-lm-head "
    "--moe-a2a-backend deepep --max-loras-per-batch 2 --trust-remote-code"
)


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

    words = [f"--sglang-{word[2:]}" if word.startswith("--") else word for word in TWENTY_FLAGS]
    start = "import argparse; parser = argparse.ArgumentParser(); "
    parse = process(
        f"{start}import sglang_compat as sc; sc.add_arguments(parser, prefix='sglang-'); "
        f"sc.from_arguments(parser.parse_args({words}), prefix='sglang-')"
    )
    stock = process(
        f"{start}from sglang.srt.server_args import ServerArgs; ServerArgs.add_cli_args(parser)"
    )
    compare("Parsing 20 prefixed flags / SGLang's add_cli_args", parse, stock, 5, "under 0.1")

    def flags(count: int) -> Callable[[], object]:
        argv = ["--tp", "2", "--mem-frac=0.8", "--cuda-graph-bs", "1", "2", "--log-requests"]
        return lambda: sc.translate(argv=argv * (count // 4), release=RELEASE).argv

    compare("10,000 flags / 1,000 flags", flags(10_000), flags(1_000), 7, "about 10")


if __name__ == "__main__":
    main()
