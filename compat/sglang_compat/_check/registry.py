"""The checks, by name. A check is a function under `@check`, in any file of `checks/`."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, TypeVar

from .._releases import Release
from . import checks
from .branches import Branch, is_in_doubt, may_run
from .facts import Fact, Program, Unparsed
from .findings import Diagnostic, not_checked
from .project import Target

_Subject = TypeVar("_Subject", bound=Fact)
_Function = Callable[[_Subject, Target], Iterable[Diagnostic]]
_CHECKS: dict[str, tuple[type, _Function[Any]]] = {}


def check(name: str, *, on: type[_Subject]) -> Callable[[_Function[_Subject]], _Function[_Subject]]:
    """The function gets each fact of the kind `on`. To compare facts, take the whole `Program`.

    It gets no fact of a branch that the release never runs.
    """

    def register(function: _Function[_Subject]) -> _Function[_Subject]:
        if name in _CHECKS:
            raise ValueError(f"Two checks are named {name}. Rename one of them.")
        _CHECKS[name] = on, function
        return function

    return register


@cache
def all_checks() -> dict[str, tuple[type, _Function[Any]]]:
    for module in pkgutil.iter_modules(checks.__path__):
        importlib.import_module(f"{checks.__name__}.{module.name}")
    return dict(sorted(_CHECKS.items()))


def run_checks(program: Program, target: Target) -> Iterator[Diagnostic]:
    release = target.release
    facts = tuple(fact for fact in program.facts if may_run(fact.branch, release))
    program = program._replace(facts=facts)
    for reason, position, _ in program.all(Unparsed):
        yield not_checked(position, reason)._replace(check="file", release=str(release.version))
    for name, (on, function) in all_checks().items():
        for subject in [program] if on is Program else program.all(on):
            for found in function(subject, target):
                named = found._replace(check=name, release=str(release.version))
                yield from _in_branch(named, found.branch or subject.branch, release)


def _in_branch(found: Diagnostic, branch: Branch, release: Release) -> Iterator[Diagnostic]:
    """Nothing if the code never runs, and a warning if the program may be prepared for it."""
    doubt = ""
    if any(found.raises in block.catches for block in branch):
        doubt = f"An `except` around it hides the {found.raises}."
    elif any(is_in_doubt(block.test, release) for block in branch):
        doubt = "It is under a test of SGLang that cannot be decided here, so it may not run."
    if doubt and found.severity != "note":
        found = found._replace(severity="warning", message=f"{found.message} {doubt}")
    if may_run(branch, release):
        yield found
