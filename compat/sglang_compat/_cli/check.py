"""`check`: find and fix what breaks in files."""

from __future__ import annotations

import argparse
import gc

from .common import Commands, input_flags


def declare(commands: Commands) -> None:
    command = commands.add_parser(
        "check", parents=[input_flags()], help="find what breaks in files and folders"
    )
    command.add_argument("paths", nargs="+", metavar="PATH")
    command.add_argument(
        "--release",
        metavar="V",
        action="append",
        default=[],
        help="the release to run on, or `latest`; may be repeated (default: installed, or pinned)",
    )
    edits = command.add_mutually_exclusive_group()
    edits.add_argument("--fix", action="store_true", help="apply the fixes that are safe")
    edits.add_argument("--diff", action="store_true", help="show what --fix would change")
    command.add_argument("--format", choices=("text", "json", "github", "sarif"), default="text")
    command.add_argument(
        "--fail-on",
        choices=("error", "warning"),
        help="the lowest severity that gives exit status 1 (default: warning)",
    )
    command.add_argument(
        "--ignore", metavar="CHECK", action="append", default=[], help="leave out this check"
    )
    command.add_argument(
        "--list-not-checked", action="store_true", help="show where each thing was not checked"
    )
    command.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from .._check.command import run as check

    # Syntax trees have many objects and no cycles, so frequent collections only cost time.
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        return check(arguments)
    finally:
        gc.set_threshold(*thresholds)
