"""The command line.

Exit status 0: fine; 1: findings or a refused translation; 2: bad usage or unreadable input.
"""

from __future__ import annotations

import argparse
import io
import json
import os
import re
import shlex
import sys
import warnings
from collections.abc import Sequence

from . import __version__
from ._errors import CompatError, CompatWarning, UnsupportedError, refusal
from ._redaction import printable
from ._releases import get_release
from ._target.layers import HOOKS
from ._translation import announce, source_release, translate_quietly
from ._translation.inputs import passthrough_names

_BAD_USAGE = ("release", "written_for", "--config")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    # A flag is a fair thing to explain, and argparse would take it for one of its own.
    if words[:1] == ["explain"] and words[1:2] not in (["-h"], ["--help"], ["--"]):
        words.insert(1, "--")
    arguments = _parse(words)
    if isinstance(sys.stdout, io.TextIOWrapper):  # names and values may be any bytes
        unicode = sys.stdout.encoding.lower() == "utf-8"
        sys.stdout.reconfigure(errors="surrogateescape" if unicode else "backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", CompatWarning)
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            status: int = arguments.run(arguments)
            sys.stdout.flush()
            return status
    except CompatError as error:
        if getattr(arguments, "json", False):
            print(json.dumps({"problems": [problem._asdict() for problem in error.problems]}))
        for problem in error.problems:
            _say(
                "error: " + re.sub(r"as in release='(.*?)'", r"as in --release \1", problem.message)
            )
        usage = any(name in _BAD_USAGE for problem in error.problems for name in problem.names)
        if arguments.run is _verify:  # 1 is kept for a verdict on the model
            usage = usage or not isinstance(error, UnsupportedError)
        return 2 if usage and arguments.run is not _doctor else 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _parse(words: list[str]) -> argparse.Namespace:
    if words[:1] != ["verify"] or "--" not in words:
        return _parser().parse_args(words)
    # Argparse cannot take a model and then, after other options, a list of flags.
    split = words.index("--")
    arguments = _parser().parse_args(words[:split])
    arguments.flags = words[split + 1 :]
    return arguments


def _say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sglang-compat", description="Find and fix drift between SGLang releases."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument(
        "--written-for", metavar="V", help="the release that the input was written for"
    )
    shared.add_argument(
        "--passthrough",
        metavar="NAME",
        action="append",
        default=[],
        help="an option of a patched build, to leave as it is",
    )
    release_help = "the release to run on (default: the installed one)"

    command = commands.add_parser(
        "translate", parents=[shared], allow_abbrev=False, help="rewrite flags for a release"
    )
    command.add_argument("--release", metavar="V", help=release_help)
    command.add_argument(
        "--json", action="store_true", help="print options, flags, variables and changes"
    )
    command.add_argument(
        "flags", nargs="*", metavar="-- FLAGS", help="SGLang's flags, or a whole launch command"
    )
    command.set_defaults(run=_translate)

    command = commands.add_parser("check", parents=[shared], help="find drift in files and folders")
    command.add_argument("paths", nargs="+", metavar="PATH")
    command.add_argument(
        "--release",
        metavar="V",
        action="append",
        default=[],
        help=f"{release_help}; may be repeated",
    )
    edits = command.add_mutually_exclusive_group()
    edits.add_argument("--fix", action="store_true", help="apply the exact translations")
    edits.add_argument("--diff", action="store_true", help="show what --fix would change")
    command.add_argument("--format", choices=("text", "json", "github"), default="text")
    command.set_defaults(run=_check)

    command = commands.add_parser("explain", help="the history of an option, flag or variable")
    command.add_argument("name", metavar="NAME")
    command.set_defaults(run=_explain)

    command = commands.add_parser("diff", help="what breaks between two releases")
    command.add_argument("old", metavar="V1")
    command.add_argument("new", metavar="V2")
    command.set_defaults(run=_diff)

    command = commands.add_parser(
        "doctor", help="the installed release, and what this environment gets wrong for it"
    )
    command.set_defaults(run=_doctor)

    command = commands.add_parser(
        "verify",
        parents=[shared],
        allow_abbrev=False,
        help="compare a target model's hidden states with Transformers, on this machine",
        epilog="SGLang's flags go last, after --. For example: verify MODEL -- --dtype bfloat16",
    )
    command.add_argument("model", metavar="MODEL", help="a model's folder, or its name on the hub")
    command.add_argument("--method", choices=tuple(HOOKS), default="eagle3")
    command.add_argument(
        "--layers", metavar="K", type=int, nargs="+", help="default: those of eagle3"
    )
    command.add_argument("--depth", metavar="N", type=int, help="load only the first N layers")
    command.add_argument("--json", action="store_true", help="print the report as JSON")
    command.set_defaults(run=_verify, flags=[])
    return parser


def _translate(arguments: argparse.Namespace) -> int:
    from ._translation.command import split_command

    release = get_release(arguments.release)
    source = source_release(arguments.written_for, release)
    wrapper, env, launcher, flags = split_command(arguments.flags, release)
    result = translate_quietly(None, flags, env, release, source, arguments.passthrough, True)
    argv = result.argv
    if arguments.json:
        changes = [change._asdict() for change in result.changes]
        fields = {"kwargs": result.kwargs, "argv": argv, "env": result.env, "unset": result.unset}
        print(json.dumps({"release": str(release.version), **fields, "changes": changes}, indent=2))
        return 0
    for change in result.changes:
        _say(str(change))
    assignments = [f"{name}={shlex.quote(value)}" for name, value in result.env.items()]
    print(*filter(None, [wrapper]), *assignments, shlex.join([*launcher, *argv]))
    return 0


def _check(arguments: argparse.Namespace) -> int:
    from ._check.command import run
    from ._check.judge import Judge

    releases = dict.fromkeys(map(get_release, arguments.release or [None]))
    if len(releases) > 1 and (arguments.fix or arguments.diff):
        raise refusal("invalid", "release", "--fix and --diff write for one release. Give one.")
    patched = passthrough_names(arguments.passthrough)
    judges = [Judge(r, source_release(arguments.written_for, r), patched) for r in releases]
    return run(arguments.paths, judges, arguments.format, arguments.fix, arguments.diff)


def _explain(arguments: argparse.Namespace) -> int:
    from ._history import explain

    print(*list(explain(arguments.name)), sep="\n")
    return 0


def _diff(arguments: argparse.Namespace) -> int:
    from ._history import differences

    old, new = get_release(arguments.old), get_release(arguments.new)
    sections = {title: lines for title, lines in differences(old, new).items() if lines}
    print(f"From {old} to {new.version}{'' if sections else ': nothing breaks.'}")
    for title, lines in sections.items():
        print(f"\n{title} ({len(lines)})", *(f"  {line}" for line in lines), sep="\n")
    return 0


def _doctor(arguments: argparse.Namespace) -> int:
    from ._doctor import diagnose

    facts, problems = diagnose()
    lines = [*facts, *(f"problem: {problem}" for problem in problems)]
    print(*map(printable, lines), sep="\n")
    print(
        "Fix these, or call sglang_compat.apply_env() first."
        if problems
        else "The environment is fine."
    )
    return int(bool(problems))


def _verify(arguments: argparse.Namespace) -> int:
    from ._target.options import require_supported_release

    if arguments.depth is not None and arguments.depth < 2:
        raise refusal("invalid", "--depth", "--depth must be at least 2.")
    require_supported_release()  # before torch is missed
    release = get_release()
    source = source_release(arguments.written_for, release)
    # The variables go along, since some flags are variables in other releases.
    result = translate_quietly(
        None, arguments.flags, dict(os.environ), release, source, arguments.passthrough, True
    )
    announce(result.changes)
    for name in result.unset:
        del os.environ[name]
    os.environ.update(result.env)
    options = dict(result.kwargs)
    if options.pop("model_path", arguments.model) != arguments.model:
        raise refusal("conflict", "--model-path", "--model-path and MODEL differ. Give one.")
    from ._verify.command import Request, run

    request = Request(
        arguments.model,
        arguments.method,
        arguments.layers,
        arguments.depth,
        options,
        arguments.passthrough,
    )
    return run(request, arguments.json)
