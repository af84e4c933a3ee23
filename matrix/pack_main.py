"""Unpacks the GPU tests into a temporary folder and runs them. Other arguments go to pytest."""

from __future__ import annotations

import argparse
import importlib.util
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

PARTS = {
    "states": ("test_states.py", "test_host_copies.py"),
    "serving": ("test_serving.py",),
    "memory": ("test_memory.py",),
    "ranks": ("test_ranks.py",),
}
_SECONDS = 450  # with the unpacking, that is under eight minutes
_SECONDS_OF_A_REHEARSAL = 1800
_FROM_THE_IMAGE = ("torch", "torchvision", "triton", "transformers", "sentencepiece", "uvloop")
_VARIABLES = {
    "HF_HUB_OFFLINE": "1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # the image's plugins may need another pytest
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONUNBUFFERED": "1",
    "TORCH_COMPILE_DISABLE": "1",  # no rehearsal could show that it works, or how long it takes
}
_REHEARSALS = {
    "cpu": {"CUDA_VISIBLE_DEVICES": "", "SGLANG_USE_CPU_ENGINE": "1", "TRITON_INTERPRET": "1"},
    "h100": {"CUDA_VISIBLE_DEVICES": "0", "GPU_TESTS_FAKE_H100": "1"},
}


def run_within(seconds: float, command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> bool:
    """Whether the command succeeded in time. Its ranks end with it, and so do its servers."""
    with subprocess.Popen(command, cwd=cwd, env=env, start_new_session=True) as process:
        try:
            return process.wait(seconds) == 0
        except subprocess.TimeoutExpired:
            print(f"\nStopped after {seconds:g} seconds. The report has the tests that ended.")
            return False
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _unpack(folder: str) -> None:
    with (
        zipfile.ZipFile(Path(__file__).parent) as pack,
        pack.open("files.tar.xz") as archive,
        tarfile.open(fileobj=archive, mode="r|xz") as tar,
    ):
        tar.extractall(folder, filter="data")


def _parse() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--part", action="append", choices=PARTS, help="default: all, in turn")
    parser.add_argument("--reports", type=Path, default=Path("gpu-reports"), help="a folder")
    parser.add_argument("--seconds", type=float, help=f"for each part (default: {_SECONDS})")
    parser.add_argument("--rehearse", choices=_REHEARSALS, help="on the CPU, or on a faked H100")
    arguments = parser.parse_known_args()
    if sys.version_info[:2] != (3, 12):
        parser.error("this pack holds compiled modules for Python 3.12. Run it with python3.12.")
    if missing := [name for name in _FROM_THE_IMAGE if not importlib.util.find_spec(name)]:
        parser.error(f"this pack needs packages that it does not hold: {', '.join(missing)}.")
    return arguments


def main() -> int:
    arguments, for_pytest = _parse()
    seconds = arguments.seconds or (_SECONDS_OF_A_REHEARSAL if arguments.rehearse else _SECONDS)
    if arguments.rehearse == "cpu":
        for_pytest.append("--device=cpu")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the tests end too
    passed = {}
    with tempfile.TemporaryDirectory() as folder:
        _unpack(folder)
        rehearsal = _REHEARSALS.get(arguments.rehearse, {})
        env = {**os.environ, **_VARIABLES, **rehearsal, "PYTHONPATH": folder}
        pytest = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "tests/gpu"]
        for part in arguments.part or PARTS:
            report = arguments.reports.resolve() / f"{part}.json"
            report.unlink(missing_ok=True)  # an earlier run must not stand in for one that crashes
            command = [*pytest, f"--report={report}", "-k", " or ".join(PARTS[part]), *for_pytest]
            passed[part] = run_within(seconds, command, Path(folder, "project"), env)
    for part, has_passed in passed.items():
        print(f"{part}: {'passed' if has_passed else 'did not pass'}")
    return int(not all(passed.values()))


if __name__ == "__main__":
    sys.exit(main())
