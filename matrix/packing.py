"""Packs a release, its small dependencies and the GPU tests for a machine with no network."""

from __future__ import annotations

import fnmatch
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path

from .paths import CACHE, MATRIX, REQUIREMENTS, ROOT

PYTHON = "3.12"
SIZE_LIMIT = 40_000_000
# The machine's image has these packages and what they require.
_IMAGE = (
    "torch==2.11.0",
    "torchvision==0.26.0",
    "triton==3.6.0",
    "transformers==5.17.0",
    "tokenizers==0.23.2",
    "safetensors==0.8.0",
    "sentencepiece==0.2.2",
    "pillow",
    "uvloop",
)
# Not needed, but the image that we use has them, and SGLang or Transformers then imports them.
_ALSO_IN_THE_IMAGE = ("accelerate==1.15.0", "torchaudio==2.11.0", "nvidia-ml-py")
_FOR_THE_INTERPRETER = "numpy<2.4"  # only on a CPU: that of Triton 3.6 fails with later ones
_FROM_THE_IMAGE = {
    *("torchvision", "triton", "numpy", "sympy", "mpmath", "networkx", "setuptools"),
    *("regex", "pyyaml", "tokenizers", "safetensors", "sentencepiece", "pillow", "uvloop"),
}
# Large, and used only for compressed requests, to download or to complete code.
_NOT_NEEDED = {"zstandard", "hf-xet", "jedi", "parso", "hypothesis", "sortedcontainers"}
_LEFT_OUT = (
    "*/__pycache__",
    "bin",
    "sglang/multimodal_gen/*/*",
    "sglang/srt/*.so",
    "sglang/kernels/jit/csrc/*",
)
# Python imports this by itself, so it also reaches the processes that the tests start.
_SITECUSTOMIZE = """\
import os

import bare_image

bare_image.install()
if "GPU_TESTS_FAKE_H100" in os.environ:
    import fake_h100

    fake_h100.install()
"""


def build(version: str, destination: Path) -> None:
    """Nothing is written to `destination` unless the whole pack is."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
        files, archive, pack = (Path(scratch, name) for name in ("files", "files.tar.xz", "pack"))
        _install(version, files)
        _add_project(files)
        with tarfile.open(archive, "w:xz", preset=4) as tar:
            for path in sorted(files.iterdir()):
                tar.add(path, path.name, filter=_kept)
        with zipfile.ZipFile(pack, "w") as zipped:
            zipped.write(MATRIX / "pack_main.py", "__main__.py")
            zipped.write(archive, archive.name)
        size = pack.stat().st_size
        if size > SIZE_LIMIT:
            raise SystemExit(
                f"The pack has {size / 1e6:.1f} MB, and the limit is {SIZE_LIMIT / 1e6:.0f}. "
                "Leave more out, in matrix/packing.py."
            )
        pack.replace(destination)


def rehearse(pack: Path, arguments: Sequence[str]) -> int:
    """Runs the pack without a GPU, with only the image's packages and only loopback."""
    python = CACHE / "image" / "bin" / "python"
    if not python.exists():
        subprocess.run(["uv", "venv", "-q", f"--python={PYTHON}", python.parents[1]], check=True)
    install = ["uv", "pip", "install", "-q", f"--python={python}"]
    subprocess.run([*install, *_IMAGE, *_ALSO_IN_THE_IMAGE, _FOR_THE_INTERPRETER], check=True)
    offline = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"']
    with tempfile.TemporaryDirectory() as scratch:
        command = [*offline, "sh", str(python), str(pack), *arguments]
        return subprocess.run(command, cwd=scratch, check=False).returncode


def _requirements(version: str) -> list[str]:
    """The matrix's pins, so the release runs with the Transformers that it asks for."""
    pins = {}
    for name in ("common.txt", f"{version}.txt"):
        for line in (REQUIREMENTS / name).read_text().splitlines():
            if not line.startswith("#"):
                pins[line.partition("==")[0]] = line
    return [pin for name, pin in pins.items() if name not in _FROM_THE_IMAGE | _NOT_NEEDED]


def _install(version: str, folder: Path) -> None:
    platform = [f"--python-version={PYTHON}", "--python-platform=x86_64-manylinux_2_34"]
    command = ["uv", "pip", "install", "-q", "--no-deps", f"--target={folder}", *platform]
    subprocess.run([*command, *_requirements(version)], check=True)


def _add_project(folder: Path) -> None:
    shutil.copytree(ROOT / "compat" / "sglang_compat", folder / "sglang_compat")
    shutil.copytree(MATRIX / "standins", folder, dirs_exist_ok=True)
    shutil.copytree(ROOT / "tests", folder / "project" / "tests")
    shutil.copy(ROOT / "pyproject.toml", folder / "project")
    (folder / "sitecustomize.py").write_text(_SITECUSTOMIZE)


def _kept(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if any(fnmatch.fnmatch(member.name, glob) for glob in _LEFT_OUT) else member
