"""Unpacks the GPU tests into a temporary folder and runs them. Other arguments go to pytest."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

_VARIABLES = {
    "HF_HUB_OFFLINE": "1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # the image's plugins may need another pytest
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONUNBUFFERED": "1",
}
_ON_A_CPU = {
    "CUDA_VISIBLE_DEVICES": "",
    "SGLANG_USE_CPU_ENGINE": "1",
    "TORCH_COMPILE_DISABLE": "1",
    "TRITON_INTERPRET": "1",
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--cpu", action="store_true", help="rehearse without a GPU")
    parser.add_argument("--report", type=Path, default=Path("gpu-report.xml"))
    arguments, for_pytest = parser.parse_known_args()
    if sys.version_info[:2] != (3, 12):
        parser.error("this pack holds compiled modules for Python 3.12. Run it with python3.12.")
    with tempfile.TemporaryDirectory() as folder:
        with (
            zipfile.ZipFile(Path(__file__).parent) as pack,
            pack.open("files.tar.xz") as archive,
            tarfile.open(fileobj=archive, mode="r|xz") as tar,
        ):
            tar.extractall(folder, filter="data")
        env = {**os.environ, **_VARIABLES, "PYTHONPATH": folder}
        if arguments.cpu:
            env.update(_ON_A_CPU)
            for_pytest.append("--device=cpu")
        pytest = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "tests/gpu"]
        command = [*pytest, f"--junitxml={arguments.report.resolve()}", *for_pytest]
        return subprocess.run(command, cwd=Path(folder, "project"), env=env, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
