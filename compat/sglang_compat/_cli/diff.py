"""`diff`: what breaks between two releases."""

from __future__ import annotations

import argparse

from .._releases import get_release
from .common import Commands


def declare(commands: Commands) -> None:
    command = commands.add_parser("diff", help="list what breaks between two releases")
    command.add_argument("old", metavar="V1", help="the release that you use now")
    command.add_argument("new", metavar="V2", help="the release that you want to move to")
    command.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from .history import differences

    old, new = get_release(arguments.old), get_release(arguments.new)
    sections = {title: lines for title, lines in differences(old, new).items() if lines}
    print(f"From {old} to {new.version}{'' if sections else ': nothing breaks.'}")
    for title, lines in sections.items():
        print(f"\n{title} ({len(lines)})", *(f"  {line}" for line in lines), sep="\n")
    return 0
