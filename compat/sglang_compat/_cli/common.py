"""What the commands share."""

from __future__ import annotations

import argparse
import os
import sys
from typing import Any, TypeAlias

from .._base.errors import refusal
from .._base.redaction import printable
from .._options import Translator, announce

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
RELEASE_HELP = "the release to run on (default: the installed one)"


def input_flags() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument(
        "--written-for", metavar="V", help="the release that the input was written for"
    )
    shared.add_argument(
        "--passthrough",
        metavar="NAME",
        action="append",
        default=[],
        help="an option that only your patched SGLang has; it is passed on unchanged",
    )
    return shared


def options_for(model: str, arguments: argparse.Namespace) -> dict[str, Any]:
    """The flags after `--`, as options of the installed release. It also sets their variables."""
    translator = Translator(None, arguments.written_for, arguments.passthrough)
    # The variables go along, since some flags are variables in other releases.
    result = translator.flags(arguments.flags, dict(os.environ))
    announce(result.changes)
    for name in result.unset:
        del os.environ[name]
    os.environ.update(result.env)
    options = dict(result.kwargs)
    if options.pop("model_path", model) != model:
        raise refusal("conflict", "--model-path", "--model-path and MODEL differ. Pass only one.")
    return options


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)
