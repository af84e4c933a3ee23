"""SGLang's published wheels: which exist, and an unpacked copy of each."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from packaging.version import Version

from .paths import CACHE

_PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
# Every release has a wheel for this platform, and the Python files are the same in all of them.
_PLATFORM = ["--python-version=3.11", "--platform=manylinux_2_34_x86_64", "--only-binary=:all:"]
_KEPT = (".py", "/METADATA", "/auth_levels.json")


def published(floor: str) -> list[str]:
    """Final and post releases from `floor` on, oldest first."""
    command = [*_PIP, "index", "versions", "sglang", "--json", *_PLATFORM]
    listing = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return sorted((v for v in listing["versions"] if Version(v) >= Version(floor)), key=Version)


def unpacked(version: str) -> Path:
    """The folder that holds `sglang/` and its metadata, downloaded on first use."""
    folder = CACHE / "wheels" / version
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            download = [*_PIP, "download", "-q", "--no-deps", "-d", scratch, *_PLATFORM]
            subprocess.run([*download, f"sglang=={version}"], check=True)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                wanted = [n for n in wheel.namelist() if n.endswith(_KEPT)]
                wheel.extractall(Path(scratch, "files"), wanted)
            Path(scratch, "files").rename(folder)
    return folder
