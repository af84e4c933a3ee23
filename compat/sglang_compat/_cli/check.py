"""`check`: find and fix what breaks in files."""

from __future__ import annotations

import argparse
import gc

from .common import Commands, input_flags

_DESCRIPTION = """\
Finds what breaks on a release of SGLang, and runs none of the files.

In a folder, it reads Python (.py, .pyw, .ipynb), shell (.sh, .bash, .zsh, .slurm,
.sbatch, .envrc, .env), scripts with a #! line and no suffix, YAML, JSON, Markdown,
Dockerfiles, Containerfiles, Makefiles, justfiles, .mk and .service files, and each
file that a command gives to --config. It follows .gitignore, also outside a
repository, and does not follow links to folders. A file that you name is always
read: as shell, unless its name or first line shows another kind.

Files must be UTF-8 and at most 5 MB. YAML may have 50 levels, 100 aliases, and
100,000 values once the aliases are expanded."""
_EPILOG = """\
Exit status: 0 if nothing reaches --fail-on, and 1 if something does. It is 2 if git
fails, or if a file cannot be parsed or written; the other files are still checked.

Keys of --format json:

- `findings`: each has `file`, `line`, `column`, `severity`, `kind`, `check`, `releases`,
  `message`, `replacement` (empty for "remove it", null for none) and `fixable`
- `releases`, `works_on`: the releases that were checked, and those with no error
- `written_for`, `pin`: the old release, and the `specifier`, `file` and `line` that pin it
- `files`, `fixed`: how many files were parsed, and how many findings were fixed
- `not_checked`: a count for each reason"""


def declare(commands: Commands) -> None:
    command = commands.add_parser(
        "check",
        parents=[input_flags()],
        help="find what breaks in files and folders",
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    command.add_argument("paths", nargs="+", metavar="PATH", help="a file or a folder")
    command.add_argument(
        "--release",
        metavar="V",
        action="append",
        default=[],
        help="the release to run on, or `latest`; may be repeated (default: the installed one, "
        "then the pinned one, then the latest, unless you ask for fixes)",
    )
    edits = command.add_mutually_exclusive_group()
    edits.add_argument("--fix", action="store_true", help="apply the fixes that are safe")
    edits.add_argument(
        "--diff", action="store_true", help="print those fixes as a patch for `git apply`"
    )
    command.add_argument(
        "--format",
        choices=("text", "json", "github", "sarif"),
        default="text",
        help="how to print the findings; NO_COLOR turns the colours of text off",
    )
    command.add_argument(
        "--fail-on",
        choices=("error", "warning"),
        help="the lowest severity that gives exit status 1 (default: warning)",
    )
    command.add_argument(
        "--ignore",
        metavar="CHECK",
        action="append",
        default=[],
        help="leave out this check, or `pin` or `file`; may be repeated",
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
