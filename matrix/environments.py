"""Virtual environments in which a real SGLang release runs on a CPU."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from .paths import CACHE, MATRIX, REQUIREMENTS, ROOT

PYTHON = os.environ.get("MATRIX_PYTHON", "3.11")  # any build of 3.11
TORCH = "torch==2.13.0"  # serves every release on a CPU, whatever the release pins
BYTECODE = CACHE / "bytecode"
VARIABLES = {
    "SGLANG_USE_CPU_ENGINE": "1",
    # Without these two, SGLang finds its own address by aiming a socket at a public one.
    "SGLANG_HOST_IP": "127.0.0.1",
    "HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "TORCH_COMPILE_DISABLE": "1",
    "PYTHONDONTWRITEBYTECODE": "",  # importing SGLang takes three times as long without bytecode
}


def create(version: str, extra: Sequence[str] = ()) -> Path:
    """A reusable environment with the release, this package and `extra`. Returns its python."""
    name = version
    if extra:
        name += "-" + hashlib.sha256(repr(extra).encode()).hexdigest()[:8]
    python = CACHE / "envs" / name / "bin" / "python"
    if not python.exists():
        subprocess.run(["uv", "venv", "-q", "--python", PYTHON, python.parent.parent], check=True)
    install(version, python)
    _pip_install(python, "--no-deps", "--editable", str(ROOT)).check_returncode()
    if extra:
        # Whatever these require, the release and its pins stay.
        pins = (REQUIREMENTS / file for file in ("common.txt", f"{version}.txt"))
        lines = [line for path in pins for line in path.read_text().splitlines()]
        kept = ["torch", "sglang-compat", *(line.partition("==")[0] for line in lines)]
        excludes = python.parent.parent / "excludes.txt"
        excludes.write_text("\n".join(kept))
        _pip_install(python, f"--excludes={excludes}", *extra).check_returncode()
    return python


def run(python: Path, command: Sequence[str]) -> int:
    path = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, **VARIABLES, "PATH": path, "VIRTUAL_ENV": str(python.parent.parent)}
    return subprocess.run(command, env=env, check=False).returncode


def install(version: str, python: Path) -> None:
    """Give the environment of `python` the release, the shared packages and the stand-ins."""
    pins = REQUIREMENTS / f"{version}.txt"
    if not pins.exists():
        raise SystemExit(f"No pins for SGLang {version}. Run: python -m matrix add {version}")
    layers = [_shared_packages(python), MATRIX / "standins"]
    _pip_install(python, "--no-deps", "-r", str(pins)).check_returncode()
    (site,) = python.parent.parent.glob("lib/python*/site-packages")
    # A .pth file also reaches the processes that Engine spawns.
    lines = [
        *map(str, layers),
        "import cpu_standins; cpu_standins.install()",
        f"import fast_start; fast_start.share_bytecode({str(BYTECODE)!a})",
    ]
    (site / "sglang_on_cpu.pth").write_text("\n".join(lines) + "\n")
    for program, module in (("pytest", "pytest"), ("torchrun", "torch.distributed.run")):
        launcher = python.with_name(program)
        launcher.write_text(f'#!/bin/sh\nexec "$(dirname "$0")/python" -m {module} "$@"\n')
        launcher.chmod(0o755)


def _shared_packages(python: Path) -> Path:
    """Torch and the common pins, installed once so that their bytecode is compiled once."""
    common = REQUIREMENTS / "common.txt"
    build = os.environ.get("TORCH_BUILD", "cpu")
    digest = hashlib.sha256(common.read_bytes() + TORCH.encode()).hexdigest()[:8]
    folder = CACHE / f"shared-{build}-{digest}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "shared.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            draft = folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            _install_torch(python, f"--target={draft}", prefer_cpu=build == "cpu")
            pinned = _pip_install(python, f"--target={draft}", "--no-deps", "-r", str(common))
            pinned.check_returncode()
            draft.rename(folder)
    return folder


def _install_torch(python: Path, target: str, *, prefer_cpu: bool) -> None:
    # uv does not read pip's settings, so pip's local wheel folders are handed over.
    links = [f"--find-links={link}" for link in os.environ.get("PIP_FIND_LINKS", "").split()]
    cpu_sources = [links, ["--torch-backend=cpu"]] if prefer_cpu else []
    for source in cpu_sources:
        cpu = _pip_install(python, target, "--no-deps", *source, f"{TORCH}+cpu", quiet=True)
        if cpu.returncode == 0:
            return
    print("Installing the ordinary build of torch (about 3 GB).", flush=True)
    _pip_install(python, target, TORCH).check_returncode()


def _pip_install(
    python: Path, *arguments: str, quiet: bool = False
) -> subprocess.CompletedProcess[bytes]:
    command = ["uv", "pip", "install", "-q", f"--python={python}", *arguments]
    return subprocess.run(command, capture_output=quiet, check=False)
