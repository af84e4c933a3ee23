"""`check` on a generated repository, against reading it and parsing what mentions SGLang."""

from __future__ import annotations

import ast
import contextlib
import gc
import os
import subprocess
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

from timing import compare, cpu_time

from sglang_compat._cli import main as cli

FUNCTION = '''
def step_{n}(batch, scale={n}.5, *, names=("loss", "accuracy")):
    """Combines the metrics of one step."""
    totals = {{name: sum(row[name] for row in batch) * scale for name in names}}
    for name, value in sorted(totals.items()):
        if value > {n} and not name.startswith("_"):
            logger.info("step %d: %s is %.3f", {n}, name, value / max(len(batch), 1))
    return totals

'''
SGLANG = """
import sglang as sgl
from sglang.srt.utils import kill_process_tree

def start(args):
    os.environ["SGL_DG_CACHE_DIR"] = args.cache
    options = dict(model_path=args.model, mem_fraction_static=0.8, tp_size=args.tp)
    return sgl.Engine(cuda_graph_max_bs=32, dp_size=2, enable_dp_attention=True, **options)

"""


def make_tree(root: Path, files: int) -> None:
    """250 lines a file. One file in twenty uses SGLang, and has three findings."""
    functions = [FUNCTION.format(n=n) for n in range(27)]
    for index in range(files):
        head = SGLANG if index % 20 == 0 else FUNCTION.format(n=99)
        text = "".join(["import logging\nimport os\n", head, *functions[1:]]) + "\n" * 5
        path = root / f"package_{index // 50}" / f"module_{index}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    subprocess.run(["git", "init", "-q", root], check=True)
    subprocess.run(["git", "add", "."], cwd=root, check=True)


def read_and_parse(root: Path) -> None:
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for name in names:
            with open(os.path.join(folder, name), "rb") as file:
                data = file.read()
            if b"sglang" in data:
                ast.parse(data)


def check(root: Path) -> None:
    with open(os.devnull, "w") as sink, contextlib.redirect_stdout(sink):
        if cli(["check", str(root), "--release=1.0.1"]) != 1:
            raise SystemExit("the check found nothing, so its time means nothing")


def peak_megabytes(root: Path) -> float:
    tracemalloc.start()
    check(root)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


# Each is a file that grows in one way: its name, its start, the part that repeats, and its end.
GROWING = {
    "flags in a command": ("a.sh", "sglang serve", " --cuda-graph-max-bs {n}", "\n"),
    "commands": ("a.sh", "", "sglang serve --dp {n}2 --enable-dp-attention\n", ""),
    "values of a variable": (
        "a.sh",
        "",
        'if x; then A="--cuda-graph-bs {n}"; fi\n',
        "sglang serve $A",
    ),
    "variables": ("a.sh", "", "export SGL_DG_CACHE_DIR=/{n} SGLANG_X{n}=1\n", ""),
    "comment signs": ("a.sh", "export SGL_DG_CACHE_DIR=/a\n", "#" * 500, "\n"),
    "spaces": (".env", "SGL_DG_CACHE_DIR=/a", " " * 500, "b\n"),
    "steps of a list": (
        "a.py",
        "c = ['sglang', 'serve']\n",
        "c += ['--cuda-graph-bs', '{n}']\n",
        "",
    ),
    "length of a string": ("a.py", "s = '", "sglang_" * 50, "'\n"),
    "YAML services": ("a.yaml", "", "s{n}:\n  command: sglang serve --cuda-graph-bs 1\n", ""),
}


def fix(path: Path, text: str) -> None:
    path.write_text(text)
    with open(os.devnull, "w") as sink, contextlib.redirect_stdout(sink):
        if cli(["check", str(path), "--release=1.0.1", "--fix"]) == 2:
            raise SystemExit(f"{path.name} was not read, so its time means nothing")


def compare_growth(folder: Path) -> None:
    for title, (name, start, part, end) in GROWING.items():
        small, large = (
            start + "".join(part.format(n=n) for n in range(count)) + end for count in (400, 1600)
        )
        fix_in = partial(fix, folder / name)
        compare(
            f"--fix, four times the {title}",
            partial(fix_in, large),
            partial(fix_in, small),
            3,
            "about 4",
            cpu_time,
        )


def main() -> None:
    gc.set_threshold(100_000)  # as `check` does for itself, so that both sides have it
    with tempfile.TemporaryDirectory() as scratch:
        small, large = Path(scratch, "small"), Path(scratch, "large")
        compare_growth(Path(scratch))
        make_tree(small, 2_000)
        make_tree(large, 20_000)
        once, tenfold = partial(check, small), partial(check, large)
        compare(
            "2,000 files: check / read and parse",
            once,
            partial(read_and_parse, small),
            15,
            "at most 2",
            cpu_time,
        )
        compare("20,000 files / 2,000 files", tenfold, once, 5, "about 10", cpu_time)
        print(
            f"Peak allocation: {peak_megabytes(small):.1f} MB, then {peak_megabytes(large):.1f} MB"
        )


if __name__ == "__main__":
    main()
