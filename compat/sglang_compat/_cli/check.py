"""`check`: find and fix drift in files."""

from __future__ import annotations

import argparse

from .._errors import refusal
from .._releases import get_release
from .._translation import source_release
from .._translation.inputs import passthrough_names
from .common import RELEASE_HELP, Commands, input_flags


def declare(commands: Commands) -> None:
    command = commands.add_parser(
        "check", parents=[input_flags()], help="find drift in files and folders"
    )
    command.add_argument("paths", nargs="+", metavar="PATH")
    command.add_argument(
        "--release",
        metavar="V",
        action="append",
        default=[],
        help=f"{RELEASE_HELP}; may be repeated",
    )
    edits = command.add_mutually_exclusive_group()
    edits.add_argument("--fix", action="store_true", help="apply the exact translations")
    edits.add_argument("--diff", action="store_true", help="show what --fix would change")
    command.add_argument("--format", choices=("text", "json", "github"), default="text")
    command.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from .._check.command import run as check
    from .._check.judge import Judge

    releases = dict.fromkeys(map(get_release, arguments.release or [None]))
    if len(releases) > 1 and (arguments.fix or arguments.diff):
        raise refusal("invalid", "release", "--fix and --diff write for one release. Give one.")
    patched = passthrough_names(arguments.passthrough)
    judges = [Judge(r, source_release(arguments.written_for, r), patched) for r in releases]
    return check(arguments.paths, judges, arguments.format, arguments.fix, arguments.diff)
