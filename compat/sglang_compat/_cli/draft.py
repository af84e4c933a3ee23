"""`draft`: the commands for speculative-decoding drafts."""

from __future__ import annotations

from . import draft_check, draft_verify
from .common import Commands


def declare(commands: Commands) -> None:
    command = commands.add_parser("draft", help="check a draft, or measure its accept length")
    subcommands = command.add_subparsers(required=True, metavar="COMMAND")
    draft_check.declare(subcommands)
    draft_verify.declare(subcommands)
