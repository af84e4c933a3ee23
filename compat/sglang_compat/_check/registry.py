"""The checks, by name. A check is a file in `checks/` with one function under `@check`."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple, TypeVar

from . import checks
from .facts import Fact, Program, Unchecked
from .findings import Diagnostic
from .project import Target

_Subject = TypeVar("_Subject", bound=Fact | Program)
_Function = Callable[[_Subject, Target], Iterable[Diagnostic | Unchecked]]


class Check(NamedTuple):
    on: type
    function: _Function[Any]


_CHECKS: dict[str, Check] = {}


def check(name: str, *, on: type[_Subject]) -> Callable[[_Function[_Subject]], _Function[_Subject]]:
    """The function gets each fact of the kind `on`. To compare facts, take the whole `Program`.

    Yield a finding through `conditions.in_branch`, which drops it if the code never runs.
    """

    def register(function: _Function[_Subject]) -> _Function[_Subject]:
        if name in _CHECKS:
            raise ValueError(f"Two checks are named {name}. Rename one of them.")
        _CHECKS[name] = Check(on, function)
        return function

    return register


@cache
def all_checks() -> dict[str, Check]:
    for module in pkgutil.iter_modules(checks.__path__):
        importlib.import_module(f"{checks.__name__}.{module.name}")
    return dict(sorted(_CHECKS.items()))


def run_checks(program: Program, target: Target) -> Iterator[Diagnostic | Unchecked]:
    for name, (on, function) in all_checks().items():
        for subject in [program] if on is Program else program.all(on):
            for found in function(subject, target):
                yield found._replace(check=name) if isinstance(found, Diagnostic) else found
