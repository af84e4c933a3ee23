"""`translate`: rewrite a launch command for a release."""

from __future__ import annotations

import argparse
import json
import shlex

from .._options import Translator
from .._releases import get_release
from .common import RELEASE_HELP, Commands, input_flags, say


def declare(commands: Commands) -> None:
    command = commands.add_parser(
        "translate",
        parents=[input_flags()],
        allow_abbrev=False,
        help="rewrite flags for a release",
        description="Rewrite flags, or a whole launch command, for a release. Variables may come "
        "first, or after `env`. The new command goes to standard output, quoted for a shell, and "
        "the reasons go to standard error.",
    )
    command.add_argument("--release", metavar="V", help=RELEASE_HELP)
    command.add_argument(
        "--json",
        action="store_true",
        help="print release, kwargs, argv, env, unset and changes as JSON, or problems on an error",
    )
    command.add_argument(
        "flags", nargs="*", metavar="-- FLAGS", help="SGLang's flags, or a whole launch command"
    )
    command.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from .._options.translation.command import refuse_missing_launcher, split_command

    release = get_release(arguments.release)
    translator = Translator(release, arguments.written_for, arguments.passthrough)
    wrapper, env, launcher, flags = split_command(arguments.flags, release)
    result = translator.flags(flags, env)
    argv = result.argv
    if arguments.json:
        changes = [change._asdict() for change in result.changes]
        fields = {"kwargs": result.kwargs, "argv": argv, "env": result.env, "unset": result.unset}
        print(json.dumps({"release": str(release.version), **fields, "changes": changes}, indent=2))
        return 0
    refuse_missing_launcher(launcher, release)
    for change in result.changes:
        say(str(change))
    assignments = [f"{name}={shlex.quote(value)}" for name, value in result.env.items()]
    prefix = [wrapper] if wrapper else []
    print(*prefix, *assignments, shlex.join([*launcher, *argv]))
    return 0
