"""Keeps secrets and control characters out of everything that is shown or recorded."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from functools import lru_cache
from typing import Any

REDACTED = "<redacted>"
_SECRET_WORDS = frozenset({"key", "keys", "password", "passwd", "secret", "credentials"})
_SECRET_ENDINGS = (
    "storage_backend_extra_config",
    "external_linker_config",
    "watermark_config",
    "loader_extra_config",
    "_token",
)


@lru_cache(maxsize=1024)
def is_secret(name: str) -> bool:
    lowered = name.lower().replace("-", "_")
    if lowered.endswith("key_scheme"):
        return False
    return lowered.endswith(_SECRET_ENDINGS) or not _SECRET_WORDS.isdisjoint(lowered.split("_"))


def redact(values: Mapping[str, Any], also: Container[str] = ()) -> dict[str, Any]:
    return {
        name: REDACTED if value is not None and (name in also or is_secret(name)) else value
        for name, value in values.items()
    }


def show(values: Mapping[str, Any], joint: str = ", ") -> str:
    """`a=1, b='x'`."""
    return joint.join(f"{name}={value!r}" for name, value in redact(values).items())


def printable(text: str) -> str:
    """File names and contents must not reach a terminal or a CI log as commands."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
