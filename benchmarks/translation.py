"""Start-up, warm translation, inspection, and growth with the number of flags."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

from timing import compare

import sglang_compat as sc

# SpecForge's 20 options for 0.5.9, of which five need a rule on the newest release.
OPTIONS: dict[str, Any] = {
    "trust_remote_code": False,
    "dtype": "torch.bfloat16",
    "enable_return_hidden_states": True,
    "disable_cuda_graph": True,
    "tp_size": 1,
    "pp_size": 1,
    "attention_backend": "flashinfer",
    "mem_fraction_static": 0.4,
    "context_length": None,
    "enable_nccl_nvls": False,
    "enable_symm_mem": False,
    "enable_torch_compile": False,
    "enable_dp_attention": False,
    "enable_dp_lm_head": False,
    "ep_size": 1,
    "max_running_requests": 1,
    "max_total_tokens": 2048,
    "enable_piecewise_cuda_graph": False,
    "piecewise_cuda_graph_max_tokens": 4096,
    "piecewise_cuda_graph_tokens": None,
}
RELEASE = "1.0.1"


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
