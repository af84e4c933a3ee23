"""`explain`: the history of one name."""

from __future__ import annotations

import argparse

from .common import Commands


def declare(commands: Commands) -> None:
    command = commands.add_parser(
        "explain", help="show how an option, flag, variable or route changed between releases"
    )
    command.add_argument(
        "name", metavar="NAME", help="such as tp_size, --tp-size, SGLANG_LOG_GC or /generate"
    )
    command.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from .history import explain

    print(*list(explain(arguments.name)), sep="\n")
    return 0
