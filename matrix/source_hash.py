"""A hash of the package's source, which ties a test result to the code that it ran."""

from __future__ import annotations

import hashlib
from pathlib import Path


def source_hash(package: Path, *, with_checker: bool = False) -> str:
    """Covers code and data. It is the same for a checkout and for the wheel built from it.

    Only the suite `fixes` runs the checker, so only its hash covers it.
    """
    names = sorted(path.relative_to(package).as_posix() for path in package.rglob("*"))
    if not with_checker:
        names = [name for name in names if not name.startswith("_check/")]
    digest = hashlib.sha256()
    for name in names:
        path = package / name
        if path.is_file() and "__pycache__" not in name and not path.name.startswith("."):
            content = path.read_bytes()
            digest.update(f"{name}\0{len(content)}\0".encode())
            digest.update(content)
    return digest.hexdigest()[:12]
