"""`explain`: the history of one name."""

from __future__ import annotations

import argparse

from .common import Commands


def declare(commands: Commands) -> None:
    command = commands.add_parser(
        "explain", help="the history of an option, flag, variable or route"
    )
    command.add_argument("name", metavar="NAME")
    command.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from .._history import explain

    print(*list(explain(arguments.name)), sep="\n")
    return 0
