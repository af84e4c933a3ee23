"""`serve`: SGLang's launcher, for any release's flags and variables."""

from __future__ import annotations

import argparse
import os
import sys

from .._releases import get_release
from .._translation import announce, source_release, translate_quietly
from .common import Commands, input_flags, say


def declare(commands: Commands) -> None:
    command = commands.add_parser(
        "serve",
        parents=[input_flags()],
        allow_abbrev=False,
        help="start SGLang's server with the flags of any release",
        usage="%(prog)s [--written-for V] --model-path MODEL [FLAGS]",
        epilog="Every other flag is SGLang's: see `python -m sglang.launch_server --help`.",
    )
    command.set_defaults(run=run, flags=[])


def run(arguments: argparse.Namespace) -> int:
    from .._server.options import check_options
    from .._server.process.handle import become_supervisor
    from .._server.process.plan import ServerPlan
    from .._translation.command import split_command

    release = get_release()
    source = source_release(arguments.written_for, release)
    flags = split_command(["sglang", "serve", *arguments.flags], release).flags
    result = translate_quietly(
        None, flags, dict(os.environ), release, source, arguments.passthrough, True
    )
    announce(result.changes)
    for change in result.changes:
        if change.exact:
            say(str(change))
    check_options(result.kwargs, release)
    plan = ServerPlan(result.kwargs, result.argv)
    sys.stderr.flush()
    become_supervisor(plan, result.env)
