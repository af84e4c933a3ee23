"""The command line."""

from __future__ import annotations

import argparse
import io
import json
import os
import sys
import warnings
from collections.abc import Sequence

from .. import __version__
from .._base.errors import CompatError, CompatWarning, NotInstalledError, UnsupportedError
from .._releases import catalogue
from . import capture, check, diff, doctor, draft, draft_verify, explain, serve, translate, verify
from .common import say

_BAD_USAGE = ("release", "written_for", "--config", "draft", "target")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # A flag is a fair thing to explain, and argparse would take it for one of its own.
    if words[:1] == ["explain"] and words[1:2] not in (["-h"], ["--help"], ["--"]):
        words.insert(1, "--")
    arguments = _parse(words)
    if isinstance(sys.stdout, io.TextIOWrapper):  # names and values may be any bytes
        # ASCII only says that no locale is set, and an escape would change a printed command.
        if sys.stdout.encoding.lower() in ("utf-8", "ascii"):
            sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
        else:
            sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", CompatWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            status: int = arguments.run(arguments)
            sys.stdout.flush()
            return status
    except CompatError as error:
        if getattr(arguments, "json", False):
            print(json.dumps({"problems": [problem._asdict() for problem in error.problems]}))
        for message in _messages(error, arguments):
            first, *from_a_log = message.split("\n  ")
            say(f"error: {first}")
            for line in from_a_log:
                say(f"  | {line}")
        return _exit_status(error, arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _messages(error: CompatError, arguments: argparse.Namespace) -> list[str]:
    if isinstance(error, NotInstalledError):
        # The error's own remedy is a Python argument.
        example = f"--release {catalogue.versions()[-1]}"
        other_way = f", or name a release, as in {example}" if "release" in arguments else ""
        return [f"SGLang is not installed. Install it (pip install sglang){other_way}."]
    return [problem.message for problem in error.problems]


def _exit_status(error: CompatError, arguments: argparse.Namespace) -> int:
    if arguments.run is doctor.run:
        return 1
    if arguments.run is capture.run:
        return 2  # 1 would say that all but a few rows are stored
    if arguments.run in (verify.run, draft_verify.run) and not isinstance(error, UnsupportedError):
        return 2  # 1 would say that the model failed
    at_fault = {name for problem in error.problems for name in problem.names}
    return 1 if at_fault.isdisjoint(_BAD_USAGE) else 2


def _parse(words: list[str]) -> argparse.Namespace:
    if words[:1] == ["serve"]:
        arguments, flags = _parser().parse_known_args(words)
        arguments.flags = [flag for flag in flags if flag != "--"]
        return arguments
    if words[:1] == ["translate"]:
        arguments, unknown = _parser().parse_known_args(words)
        if unknown:
            _parser().error(f"unrecognized argument {unknown[0]}. Put SGLang's flags after --")
        return arguments
    if {"verify", "capture"}.isdisjoint(words[:2]) or "--" not in words:
        return _parser().parse_args(words)
    # Argparse cannot take a model and then, after other options, a list of flags.
    split = words.index("--")
    arguments = _parser().parse_args(words[:split])
    arguments.flags = words[split + 1 :]
    return arguments


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sglang-compat",
        description="Find and fix what breaks when you change SGLang releases.",
        epilog="The exit status is 0 for success. It is 1 if the command found a problem or cannot "
        "translate the input, and 2 for bad usage or a file that cannot be read or written.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (translate, check, explain, diff, doctor, verify, draft, capture, serve):
        command.declare(commands)
    return parser
