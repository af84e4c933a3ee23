"""`doctor`: the installed release and its environment."""

from __future__ import annotations

import argparse

from .._base.redaction import printable
from .common import Commands


def declare(commands: Commands) -> None:
    command = commands.add_parser(
        "doctor", help="show the installed release, and check the environment variables for it"
    )
    command.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from .diagnosis import diagnose

    facts, problems = diagnose()
    lines = [*facts, *(f"problem: {problem}" for problem in problems)]
    print(*map(printable, lines), sep="\n")
    print(
        "Fix these, or call sglang_compat.apply_env() before importing sglang."
        if problems
        else "The environment is fine."
    )
    return int(bool(problems))
