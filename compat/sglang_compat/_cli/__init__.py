"""The command line.

Exit status 0: fine; 1: findings or a refused translation; 2: bad usage or unreadable input.
"""

from __future__ import annotations

import argparse
import io
import json
import os
import re
import sys
import warnings
from collections.abc import Sequence

from .. import __version__
from .._errors import CompatError, CompatWarning, UnsupportedError
from .._errors import refusal as refusal
from .._redaction import printable as printable
from .._releases import get_release as get_release
from .._target.layers import HOOKS as HOOKS
from .._translation import announce as announce
from .._translation import source_release as source_release
from .._translation import translate_quietly as translate_quietly
from .._translation.inputs import passthrough_names as passthrough_names
from . import check, diff, doctor, explain, serve, translate, verify
from .common import say

_BAD_USAGE = ("release", "written_for", "--config")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # A flag is a fair thing to explain, and argparse would take it for one of its own.
    if words[:1] == ["explain"] and words[1:2] not in (["-h"], ["--help"], ["--"]):
        words.insert(1, "--")
    arguments = _parse(words)
    if isinstance(sys.stdout, io.TextIOWrapper):  # names and values may be any bytes
        unicode = sys.stdout.encoding.lower() == "utf-8"
        sys.stdout.reconfigure(errors="surrogateescape" if unicode else "backslashreplace")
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
        for problem in error.problems:
            say(
                "error: " + re.sub(r"as in release='(.*?)'", r"as in --release \1", problem.message)
            )
        usage = any(name in _BAD_USAGE for problem in error.problems for name in problem.names)
        if arguments.run is verify.run:  # 1 is kept for a verdict on the model
            usage = usage or not isinstance(error, UnsupportedError)
        return 2 if usage and arguments.run is not doctor.run else 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _parse(words: list[str]) -> argparse.Namespace:
    if words[:1] == ["serve"]:
        arguments, flags = _parser().parse_known_args(words)
        arguments.flags = [flag for flag in flags if flag != "--"]
        return arguments
    if words[:1] != ["verify"] or "--" not in words:
        return _parser().parse_args(words)
    # Argparse cannot take a model and then, after other options, a list of flags.
    split = words.index("--")
    arguments = _parser().parse_args(words[:split])
    arguments.flags = words[split + 1 :]
    return arguments


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sglang-compat", description="Find and fix drift between SGLang releases."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (translate, check, explain, diff, doctor, verify, serve):
        command.declare(commands)
    return parser
