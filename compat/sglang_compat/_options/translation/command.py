"""A whole launch command, taken apart."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from ..._base.errors import refusal
from ..._releases import Release, changes
from ..rules import is_sglang_variable
from .flag_values import is_flag

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=", re.ASCII)
_DEFAULT_LAUNCHER = ["python", "-m", "sglang.launch_server"]


def module_launcher_length(words: Sequence[str]) -> int:
    """How many of the leading words say `-m sglang.launch_server`, or 0."""
    forms = (["-m", "sglang.launch_server"], ["-msglang.launch_server"])
    return next((len(form) for form in forms if list(words[: len(form)]) == form), 0)


class Command(NamedTuple):
    wrapper: str  # shell text, up to the `env` that sets the variables, if there is one
    env: dict[str, str]
    launcher: list[str]
    flags: list[str]


def split_command(words: Sequence[str], release: Release) -> Command:
    """A command without a launcher gets the default one."""
    env, rest = _assignments(words)
    for start in range(len(rest)):
        if length := module_launcher_length(rest[start : start + 2]):
            return _with_wrapper(env, rest[: start + length], rest[start + length :])
        if is_flag(rest[0]):
            continue
        if _is_serve(rest[start : start + 2]):
            model_type, flags = _model_type(rest[start + 2 :], release)
            # Only the newest releases take the model without its flag.
            named = ["--model-path"] if flags and not is_flag(flags[0]) else []
            return _with_wrapper(env, rest[: start + 2] + model_type, named + flags)
    return Command("", env, list(_DEFAULT_LAUNCHER), rest)


def refuse_missing_launcher(launcher: Sequence[str], release: Release) -> None:
    if release.has(changes.SERVE_COMMAND):
        return
    if any(_is_serve(launcher[start : start + 2]) for start in range(len(launcher))):
        message = (
            f"{release} has no command `sglang serve`. "
            f"It exists from {changes.SERVE_COMMAND.since}. Use `{shlex.join(_DEFAULT_LAUNCHER)}`."
        )
        raise refusal("unsupported", "argv", message)


def _is_serve(words: Sequence[str]) -> bool:
    return words[0].endswith("sglang") and list(words[1:]) == ["serve"]


def _assignments(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    rest, env = list(words), {}
    while rest and _ASSIGNMENT.match(rest[0]):
        name, _, value = rest.pop(0).partition("=")
        env[name] = value
    return env, rest


def _with_wrapper(leading: dict[str, str], launcher: list[str], flags: list[str]) -> Command:
    """Variables are also set by `env`, as in `srun env A=1 python ...`."""
    programs = [index for index, word in enumerate(launcher) if os.path.basename(word) == "env"]
    after = range(programs[0], len(launcher)) if programs else ()
    first = next((index for index in after if _ASSIGNMENT.match(launcher[index])), None)
    if first is None:
        return Command("", leading, launcher, flags)
    env, rest = _assignments(launcher[first:])
    elsewhere = [*leading, *(word for word in rest if _ASSIGNMENT.match(word))]
    if any(is_sglang_variable(word.partition("=")[0]) for word in elsewhere):
        message = "The command sets SGLang's variables in two places. Put all of them after `env`."
        raise refusal("unsupported", "argv", message)
    before = [f"{name}={shlex.quote(value)}" for name, value in leading.items()]
    return Command(" ".join([*before, shlex.join(launcher[:first])]), env, rest, flags)


def _model_type(words: list[str], release: Release) -> tuple[list[str], list[str]]:
    """`sglang serve` takes this flag itself. Returns it, and the other words."""
    for index, word in enumerate(words):
        flag, equals, attached = word.partition("=")
        if flag == "--model-type":
            end = index + (1 if equals else 2)
            value = attached if equals else "".join(words[index + 1 : end])
            if value not in ("llm", "auto"):
                message = "Only commands with --model-type llm or auto can be translated."
                raise refusal("unsupported", flag, message)
            kept = [flag, value] if release.has(changes.SERVE_MODEL_TYPE) else []
            return kept, words[:index] + words[end:]
    return [], words
