"""Which branches of a program run on a release."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from packaging.version import InvalidVersion, Version

from .._releases import Release
from .._releases.symbols import Symbol, classes, lookup
from .branches import (
    AllOf,
    Branch,
    HasMember,
    HasOption,
    HasParameter,
    HasSymbol,
    Imports,
    Not,
    Test,
    Undecided,
    VersionIs,
    mentions_sglang,
)
from .facts import Source
from .findings import Diagnostic

_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "startswith": str.startswith,
}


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
            if False in answers:
                return False
            return None if None in answers else True
        case HasOption(name):
            return name in release
        case HasSymbol(path):
            return _exists(lookup.find(path, release.basis))
        case HasMember(path, name):  # one that no release has may be the program's own
            working = classes.releases_with_member(path, name)
            return release.basis in working if working else None
        case HasParameter(path, name):
            signature = (found := classes.follow(path, release.basis)) and found.signature
            return any(each.name == name for each in signature.parameters) if signature else None
        case Imports(module, name):
            return _exists(lookup.find_in(module, name, release.basis))
    return _compare(test, release.version)


def _exists(symbol: Symbol | None) -> bool | None:
    if symbol is None:
        return False
    return None if symbol.kind == "unknown" else True


def _compare(test: VersionIs, version: Version) -> bool | None:
    compare = _OPERATORS[test.operator]
    if isinstance(test.other, tuple):
        return compare(version.release, test.other)
    if test.as_text:
        return compare(str(version), test.other)
    try:
        return compare(version, Version(test.other))
    except InvalidVersion:
        return None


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
