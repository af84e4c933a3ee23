"""A whole launch command, taken apart."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .flag_values import is_flag

_DEFAULT_LAUNCHER = ["python", "-m", "sglang.launch_server"]


def split_command(words: Sequence[str]) -> tuple[dict[str, str], list[str], list[str]]:
    """Leading assignments, the launcher (a default one if there is none), and the flags."""
    rest, env = list(words), {}
    while rest and re.match(r"[A-Za-z_]\w*=", rest[0], re.ASCII):
        name, _, env[name] = rest.pop(0).partition("=")
    for end in range(1, len(rest) + 1):
        if "-msglang.launch_server" in (rest[end - 1], "".join(rest[end - 2 : end])):
            return env, rest[:end], rest[end:]
    if rest[1:2] == ["serve"] and rest[0].endswith("sglang"):
        # Only the newest releases take the model without its flag.
        named = ["--model-path"] if rest[2:] and not is_flag(rest[2]) else []
        return env, rest[:2], named + rest[2:]
    return env, list(_DEFAULT_LAUNCHER), rest
