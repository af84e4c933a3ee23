"""Judges the facts of a program, for one release."""

from __future__ import annotations

from collections.abc import Iterator

from ..facts import Program, Unchecked
from ..findings import Diagnostic
from ..project import Target
from .attributes import check_option_use, check_reflection
from .imports import check_import
from .members import check_call, check_members
from .options import check_options
from .routes import check_routes
from .variables import check_variables


def check(program: Program, target: Target) -> Iterator[Diagnostic | Unchecked]:
    for option_set in program.option_sets:
        yield from check_options(option_set, target)
    if not program.uses_this_library:
        yield from check_variables(program.variables, target)
    for statement in program.imports:
        yield from check_import(statement, target.release)
    yield from check_members(program.members, target.release)
    for call in program.calls:
        yield from check_call(call, target)
    for use in program.option_uses:
        yield from check_option_use(use, target)
    for reflection in program.reflections:
        yield from check_reflection(reflection, target.release)
    yield from check_routes(program.routes, target)
