"""The installed release, and what the environment gets wrong for it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

from .._base.errors import CompatError
from .._base.suggestions import did_you_mean, nearest
from .._options.rules import RULES, is_sglang_variable
from .._options.rules.variables import OUTPUT_ONLY
from .._options.translation import Translator
from .._releases import Release, catalogue, changes, get_release
from .._releases.inspection.installed import package_root, reported_version


class Diagnosis(NamedTuple):
    facts: list[str]
    problems: list[str]


def diagnose() -> Diagnosis:
    release, root = get_release(), package_root()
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
    ours = {name: value for name, value in os.environ.items() if is_sglang_variable(name)}
    return Diagnosis([*facts, *_unused_variables(ours, release)], list(_problems(ours, release)))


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
