"""The shortcuts of the matrix's environments must not change what a program does."""

import subprocess
import sys

from matrix.paths import MATRIX


def run(program, folder):
    start = f"import sys; sys.path.append({str(MATRIX / 'standins')!r}); import fast_start\n"
    command = [sys.executable, "-B", "-c", start + program]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_equal_files_share_bytecode_and_keep_their_own_paths(tmp_path):
    for name, value in {"first": 1, "equal": 1, "other": 2}.items():
        (tmp_path / f"{name}.py").write_text(f"def value(): return {value}")
    program = """
import os
sys.prefix = os.getcwd()
fast_start.share_bytecode("cache")
import first, equal, other
for module in (first, equal, other):
    print(module.value(), os.path.basename(module.value.__code__.co_filename))
"""
    assert run(program, tmp_path).stdout == "1 first.py\n1 equal.py\n2 other.py\n"
    assert len(list((tmp_path / "cache").iterdir())) == 2


def test_a_quick_exit_keeps_the_status_the_output_and_the_exit_handlers(tmp_path):
    program = """
import atexit
fast_start.install()
atexit.register(print, "handler", end="")
fast_start.exit_without_teardown(3)
"""
    result = run(program, tmp_path)
    assert (result.returncode, result.stdout) == (3, "handler")
