"""Where in a program something is, and which tests of the installed SGLang lead there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from .._releases import Release


class Not(NamedTuple):
    test: Test


class AllOf(NamedTuple):
    tests: tuple[Test, ...]


class Undecided(NamedTuple):
    """A test that only running the program would answer."""

    is_about_sglang: bool = False


Probe: TypeAlias = Callable[[Release], bool | None]  # None if the tables do not tell
Test: TypeAlias = Probe | Not | AllOf | Undecided | bool
UNDECIDED = Undecided()
UNDECIDED_VERSION = Undecided(is_about_sglang=True)


def any_of(*tests: Test) -> Test:
    return Not(AllOf(tuple(Not(test) for test in tests)))


@dataclass(frozen=True, eq=False)
class Block:
    """One arm of an `if`, a loop, a function, a build stage: what may run apart from the rest."""

    test: Test = UNDECIDED
    catches: frozenset[str] = frozenset()  # for the body of a `try`
    is_shell_function: bool = False


Branch: TypeAlias = tuple[Block, ...]  # outermost first


def combined(outer: Branch, inner: Branch) -> Branch:
    """The branch of something that was written in `inner`, and is used in `outer`."""
    return outer + tuple(block for block in inner if block not in outer) if inner else outer


def is_within(branch: Branch, outer: Branch) -> bool:
    return branch[: len(outer)] == outer


def mentions_sglang(test: Test) -> bool:
    if isinstance(test, Not):
        return mentions_sglang(test.test)
    if isinstance(test, AllOf):
        return any(map(mentions_sglang, test.tests))
    return test.is_about_sglang if isinstance(test, Undecided) else not isinstance(test, bool)


def is_guarded(branch: Branch) -> bool:
    return any(mentions_sglang(block.test) or block.catches for block in branch)


def may_run(branch: Branch, release: Release) -> bool:
    return all(holds(block.test, release) is not False for block in branch)


def is_in_doubt(test: Test, release: Release) -> bool:
    if holds(test, release) is not None:
        return False
    if isinstance(test, AllOf):
        return any(is_in_doubt(part, release) for part in test.tests)
    return mentions_sglang(test)


def holds(test: Test, release: Release) -> bool | None:
    match test:
        case bool():
            return test
        case Undecided():
            return None
        case Not(inner):
            answer = holds(inner, release)
            return None if answer is None else not answer
        case AllOf(parts):
            answers = {holds(part, release) for part in parts}
            return next((answer for answer in (False, None) if answer in answers), True)
    return test(release)
