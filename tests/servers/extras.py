"""Packages that only a few tests need. They go into the cache, not into an environment."""

import hashlib
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from matrix.paths import CACHE, REQUIREMENTS


def folder_of(name):
    """For `sys.path`. It holds the packages in matrix/requirements/NAME.txt, once installed."""
    digest = hashlib.sha256((REQUIREMENTS / f"{name}.txt").read_bytes()).hexdigest()[:8]
    return CACHE / f"{name}-{digest}-{sys.implementation.cache_tag}"


def install(name):
    """Call it while there is still a network."""
    if folder_of(name).exists():
        return
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        draft = Path(scratch, "files")
        pip = ["uv", "pip", "install", "-q", f"--python={sys.executable}", "--no-deps"]
        subprocess.run([*pip, f"--target={draft}", "-r", REQUIREMENTS / f"{name}.txt"], check=True)
        with suppress(OSError):  # another run was faster
            draft.rename(folder_of(name))
