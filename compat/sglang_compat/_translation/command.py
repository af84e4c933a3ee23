"""A whole launch command, taken apart."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .flag_values import is_flag

_DEFAULT_LAUNCHER = ["python", "-m", "sglang.launch_server"]


def module_launcher_length(words: Sequence[str]) -> int:
    """How many of the leading words say `-m sglang.launch_server`, or 0."""
    forms = (["-m", "sglang.launch_server"], ["-msglang.launch_server"])
    return next((len(form) for form in forms if list(words[: len(form)]) == form), 0)


def split_command(words: Sequence[str]) -> tuple[dict[str, str], list[str], list[str]]:
    """Leading assignments, the launcher (a default one if there is none), and the flags."""
    rest, env = list(words), {}
    while rest and re.match(r"[A-Za-z_]\w*=", rest[0], re.ASCII):
        name, _, env[name] = rest.pop(0).partition("=")
    for start in range(len(rest)):
        if length := module_launcher_length(rest[start : start + 2]):
            return env, rest[: start + length], rest[start + length :]
    if rest[1:2] == ["serve"] and rest[0].endswith("sglang"):
        # Only the newest releases take the model without its flag.
        named = ["--model-path"] if rest[2:] and not is_flag(rest[2]) else []
        return env, rest[:2], named + rest[2:]
    return env, list(_DEFAULT_LAUNCHER), rest
