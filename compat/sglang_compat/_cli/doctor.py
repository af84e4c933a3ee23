"""`doctor`: the installed release and its environment."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator

from .._base.errors import CompatError
from .._base.redaction import printable
from .._base.suggestions import did_you_mean, nearest
from .._options import Translator
from .._options.rules import OUTPUT_ONLY, RULES, is_sglang_variable
from .._releases import Release, catalogue, changes, get_release
from .common import Commands


def declare(commands: Commands) -> None:
    command = commands.add_parser(
        "doctor",
        help="show the installed release, and check the environment variables for it",
        description="Show the installed release, the rules that are used for it, and the options "
        "that a patched build adds or lacks. List each environment variable that is wrong or "
        "unused on that release. The exit status is 1 if one is wrong.",
    )
    command.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    release = get_release()
    ours = {name: value for name, value in os.environ.items() if is_sglang_variable(name)}
    problems = list(_problems(ours, release))
    lines = [
        *_facts(release),
        *_unused_variables(ours, release),
        *(f"problem: {problem}" for problem in problems),
    ]
    print(*map(printable, lines), sep="\n")
    print(
        "Fix these, or call sglang_compat.apply_env() before importing sglang."
        if problems
        else "The environment is fine."
    )
    return int(bool(problems))


def _facts(release: Release) -> list[str]:
    from .._releases.inspection.installed import package_root, reported_version  # slow to import

    root = package_root()
    facts = [
        f"SGLang {reported_version(root) or '(no version)'} in {root}",
        f"Using the rules for {release.basis}",
    ]
    stock = catalogue.snapshot("fields", release.basis).keys()
    for label, names in (
        ("adds", release.fields.keys() - stock),
        ("lacks", stock - release.fields.keys()),
    ):
        if names:
            facts.append(f"This build {label}: {', '.join(sorted(names))}")
    if not release.has(changes.IN_PROCESS_TARGET):
        facts.append(f"load_target needs {changes.IN_PROCESS_TARGET.since} or later")
    return facts


def _problems(env: dict[str, str], release: Release) -> Iterator[str]:
    while True:
        try:
            yield from map(str, Translator(release).variables(env).changes)
            return
        except CompatError as error:
            yield from (problem.message for problem in error.problems)
            at_fault = {name for problem in error.problems for name in problem.names}
            env = {name: value for name, value in env.items() if name not in at_fault}


def _unused_variables(env: dict[str, str], release: Release) -> Iterator[str]:
    """Notes rather than problems: SGLang's other packages read variables too."""
    for name in sorted(env.keys() - RULES.keys()):
        current = name.replace("SGL_", "SGLANG_", 1)
        if name in OUTPUT_ONLY:
            yield f"{name} has no effect: SGLang sets it from the option {OUTPUT_ONLY[name]}"
        elif release.variable(current):
            continue
        elif readers := catalogue.readers(current):
            yield f"{name} is read only by {catalogue.spans(readers)}"
        else:
            hint = did_you_mean(nearest(current, release.table("variables")))
            yield f"No known release reads {name}.{hint}"
