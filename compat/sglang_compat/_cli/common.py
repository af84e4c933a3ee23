"""What the commands share."""

from __future__ import annotations

import argparse
import sys
from typing import TypeAlias

from .._base.redaction import printable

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


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)
