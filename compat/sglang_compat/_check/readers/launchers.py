"""The programs that take SGLang's flags, and the programs that start other programs."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..facts import EXPANDED, SERVE_MODULE

# These parse SGLang's flags beside their own.
_TOOLS = re.compile(
    r"sglang\.(bench_|benchmark\.)(offline_throughput|one_batch|one_batch_server)"
    r"|sglang\.(benchmark\.(model|server)_batch|compile_deep_gemm|srt\.weight_cache\.daemon)"
    r"|sglang_router\.launch_server|dynamo\.sglang"
)
_MODULE = re.compile(r"sglang(_router|_compat)?(\.\w+)+|sglang_compat|dynamo\.sglang")
# `sglang serve` also starts the diffusion server, which has flags of its own.
_DIFFUSION_FLAGS = {"--num-gpus", "--sp-degree", "--ulysses-degree", "--webui", "--scheduler-port"}
_ADDS_NO_FLAGS = re.compile(
    r"python[\d.]*|sglang|exec|eval|env|nohup|time|timeout|sudo|setsid|stdbuf|nice|numactl|taskset"
    r"|srun|mpirun|ssh|docker|podman|kubectl|singularity|apptainer|uv|conda|poetry|nsys|torchrun"
)
_ASSIGNMENT = re.compile(r"\w+=")
# Text that may hold one of the above.
MENTIONS_A_LAUNCHER = re.compile(r"-m\s*(dynamo\.)?sglang|sglang(-compat)?[\s\\]+serve\b")


class Launch(NamedTuple):
    # "other" is a module of SGLang that takes no server flags. "library" is this package.
    kind: Literal["sglang", "tool", "other", "library"]
    module: str  # empty for `sglang-compat`
    name_at: int  # the index of the word that names it
    unseen: str


def find_launch(texts: Sequence[str]) -> Launch | None:
    for index, text in enumerate(texts):
        if "sglang" not in text:
            continue
        program = text.rpartition("/")[2]
        if program == "sglang-compat":
            return Launch("library", "", index, "")
        if program == "sglang" and list(texts[index + 1 : index + 2]) == ["serve"]:
            kind: Literal["sglang", "other", "library"] = (
                "other" if _is_diffusion(texts) else "sglang"
            )
            return Launch(kind, SERVE_MODULE, index + 1, _added_by_wrapper(texts[: index + 1]))
        module = text.removeprefix("-m")
        is_run = module != text or (index > 0 and texts[index - 1] == "-m")
        if is_run and _MODULE.fullmatch(module):
            if _TOOLS.fullmatch(module):
                return Launch("tool", module, index, f"{module} also reads these flags itself")
            kind = "sglang" if module == "sglang.launch_server" else "other"
            kind = "library" if module.startswith("sglang_compat") else kind
            return Launch(kind, module, index, _added_by_wrapper(texts[:index]))
    return None


def _is_diffusion(texts: Sequence[str]) -> bool:
    words = [part for text in texts for part in text.split("=", 1)]
    model_types = [value for flag, value in itertools.pairwise(words) if flag == "--model-type"]
    return "diffusion" in model_types or not _DIFFUSION_FLAGS.isdisjoint(words)


def _added_by_wrapper(texts: Sequence[str]) -> str:
    """A shell function or `xargs` in front of the launcher may add flags."""
    programs = [text for text in texts if not _ASSIGNMENT.match(text)]
    name = programs[0].rpartition("/")[2] if programs else "python"
    is_the_interpreter = name == EXPANDED and programs[1:] in ([], ["-m"], ["-u", "-m"])
    if "xargs" not in programs and (is_the_interpreter or _ADDS_NO_FLAGS.fullmatch(name)):
        return ""
    return "the program that starts it may add options"
