"""Packs a release, its small dependencies and the GPU tests for a machine with no network."""

from __future__ import annotations

import fnmatch
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

from .paths import CACHE, MATRIX, REQUIREMENTS, ROOT

PYTHON = "3.12"
# The machine's image has these packages and what they require.
_IMAGE = ("torch==2.11.0", "triton==3.6.0", "transformers==5.17.0")
_FOR_THE_INTERPRETER = "numpy<2.4"  # only on a CPU: that of Triton 3.6 fails with later ones
SIZE_LIMIT = 60_000_000
# Torch was built against these, so the image's own are used.
_FROM_THE_IMAGE = {"triton", "numpy", "sympy", "mpmath", "networkx", "setuptools"}
# Large, and used only to serve, to download or to complete code.
_NOT_NEEDED = {"uvloop", "zstandard", "hf-xet", "jedi", "parso", "xgrammar"}
_FOR_THE_IMAGES_TORCH = {"torchvision": "torchvision==0.26.0"}
_LEFT_OUT = (
    "*/__pycache__",
    "bin",
    "sglang/multimodal_gen/*/*",
    "sglang/srt/rust_extensions/*.so",
    "torchvision/*.so",
    "torchvision.libs",
)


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
                f"The pack has {size / 1e6:.0f} MB, and the limit is {SIZE_LIMIT / 1e6:.0f}. "
                "Leave more out, in matrix/packing.py."
            )
        pack.replace(destination)


def rehearse(pack: Path) -> int:
    """Runs the pack on the CPU, with only the image's packages, and with only loopback."""
    python = CACHE / "image" / "bin" / "python"
    if not python.exists():
        subprocess.run(["uv", "venv", "-q", f"--python={PYTHON}", python.parents[1]], check=True)
    install = ["uv", "pip", "install", "-q", f"--python={python}"]
    subprocess.run([*install, *_IMAGE, _FOR_THE_INTERPRETER], check=True)
    offline = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"']
    with tempfile.TemporaryDirectory() as scratch:
        command = [*offline, "sh", str(python), str(pack), "--cpu"]
        return subprocess.run(command, cwd=scratch, check=False).returncode


def _requirements(version: str) -> list[str]:
    """The matrix's pins, so the release runs with the Transformers that it asks for."""
    pins = {}
    for name in ("common.txt", f"{version}.txt"):
        for line in (REQUIREMENTS / name).read_text().splitlines():
            if not line.startswith("#"):
                pins[line.partition("==")[0]] = line
    pins.update(_FOR_THE_IMAGES_TORCH)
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
    # Python imports this by itself, so it also reaches the processes that the tests start.
    (folder / "sitecustomize.py").write_text("import bare_image\n\nbare_image.install()\n")


def _kept(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if any(fnmatch.fnmatch(member.name, glob) for glob in _LEFT_OUT) else member
