"""Which branches of a program run on a release."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .._releases import Release
from .._releases.symbols import Symbol, classes, lookup
from .branches import AllOf, Branch, Not, Test, Undecided, mentions_sglang
from .facts import Source
from .findings import Diagnostic


def may_run(branch: Branch, release: Release) -> bool:
    return all(_holds(block.test, release) is not False for block in branch)


def in_branch(found: Diagnostic, branch: Branch, release: Release) -> Iterator[Diagnostic]:
    """Nothing if the code never runs, and a warning if the program may be prepared for it."""
    doubt = ""
    if any(found.raises in block.catches for block in branch):
        doubt = f"An `except` around it hides the {found.raises}."
    elif any(_is_in_doubt(block.test, release) for block in branch):
        doubt = "It is under a test of SGLang that cannot be decided here, so it may not run."
    if doubt and found.severity != "note":
        found = found._replace(severity="warning", message=f"{found.message} {doubt}")
    if may_run(branch, release):
        yield found


def _is_in_doubt(test: Test, release: Release) -> bool:
    if _holds(test, release) is not None:
        return False
    if isinstance(test, AllOf):
        return any(_is_in_doubt(part, release) for part in test.tests)
    return mentions_sglang(test)


def _holds(test: Test, release: Release) -> bool | None:
    match test:
        case bool():
            return test
        case Undecided():
            return None
        case Not(inner):
            answer = _holds(inner, release)
            return None if answer is None else not answer
        case AllOf(parts):
            answers = {_holds(part, release) for part in parts}
            return next((answer for answer in (False, None) if answer in answers), True)
    return test(release)


def resolved(sources: Sequence[Source], release: Release) -> list[tuple[str, Symbol]]:
    """What a name may stand for. If its import fails and nothing guards that, what has moved."""
    found = []
    for path, branch in sources:
        if may_run(branch, release):
            find = lookup.find if is_guarded(branch) else classes.follow
            found.append((path, find(path, release.basis)))
    return [(path, symbol) for path, symbol in found if symbol]


def is_guarded(branch: Branch) -> bool:
    return any(mentions_sglang(block.test) or block.catches for block in branch)
