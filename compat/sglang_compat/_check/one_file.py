"""Checks the text of one file against every release, and works out its fixed text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from .._base.files import Text, UnreadableError
from .._base.redaction import without_passwords
from .facts import Program
from .findings import NOT_CHECKED, Diagnostic, Finding, Lines, Rewrite
from .fixes.plan import decide
from .fixes.safety import is_plain_rename
from .fixes.splice import in_order, spliced
from .fixes.verification import means_the_same
from .project import Target
from .registry import run_checks

_UNVERIFIED = "the fixed file would not read as intended"


class Result(NamedTuple):
    findings: list[Finding]
    fixed: str | None = None  # the new text, if there is one
    remaining: Sequence[Finding] = ()  # its findings
    broken: Sequence[Target] = ()  # the pinned releases on which it fails, and the old text did not
    path: str = ""
    text: Text | None = None  # None if it could not be read


def check_text(
    path: str,
    text: str,
    programs: list[Program],
    targets: Sequence[Target],
    read_again: Callable[[str], list[Program]] | None,
    objection: str = "",
    pinned: Sequence[Target] = (),
) -> Result:
    """With `read_again`, the fixes are worked out and verified too. `objection` stops them all."""
    found = _judge(text, programs, targets)
    if objection:
        found = [_without_fix(each, objection) for each in found]
    if read_again is None:
        return Result(_findings(path, text, found))
    renames = [each if _is_a_rename(each) else _without_fix(each) for each in found]
    for attempt in [found] if renames == found else [found, renames]:
        splices = in_order(text, [splice for each in attempt for splice in each.splices])
        if not splices:
            continue
        fixed = spliced(text, splices)
        try:
            after = read_again(fixed)
        except UnreadableError:
            continue
        left = list(map(_without_fix, _judge(fixed, after, targets)))
        has_new_errors = _errors(left) - _errors(each for each in attempt if not each.splices)
        is_same = map(partial(means_the_same, splices=splices, targets=targets), programs, after)
        if not has_new_errors and len(programs) == len(after) and all(is_same):
            findings, remaining = _findings(path, text, attempt), _findings(path, fixed, left)
            broken = [each for each in pinned if _failures(after, each) - _failures(programs, each)]
            return Result(findings, fixed, remaining, broken)
    return Result(_findings(path, text, list(map(_without_fix, found))))


def _failures(programs: list[Program], target: Target) -> set[str]:
    found = (each for program in programs for each in run_checks(program, target))
    return {each.message for each in found if each.severity == "error"}


def _is_a_rename(found: Diagnostic) -> bool:
    return not isinstance(found.fix, Rewrite) or is_plain_rename(found.fix)


def _without_fix(found: Diagnostic, objection: str = _UNVERIFIED) -> Diagnostic:
    return found._replace(splices=(), objection=objection) if found.splices else found


def _errors(found: Iterable[Diagnostic]) -> Counter[str]:
    return Counter(each.release for each in found if each.severity == "error")


def _judge(text: str, programs: list[Program], targets: Sequence[Target]) -> list[Diagnostic]:
    lines = Lines(text) if "sglang-compat" in text else None
    ignored, judged = targets[0].project.settings.ignore, []
    for program in programs:
        found = [each for target in targets for each in run_checks(program, target)]
        for index, each in enumerate(found):
            if each.check in ignored or (lines and lines.is_silenced(each)):
                found[index] = each._replace(is_ignored=True)
        judged += decide(program, text, found, targets)
    return [each for each in judged if not each.is_ignored]


def _findings(path: str, text: str, found: list[Diagnostic]) -> list[Finding]:
    """One for all the releases that have the same to say, in the order of the text."""
    if not found:
        return []
    # Words that several commands share are judged once for each. The gravest finding stays.
    gravest: dict[Hashable, Diagnostic] = {}
    found = sorted(found, key=lambda f: (f.position, f.severity != "error", f.replacement is None))
    for each in found:
        has_siblings = each.kind in ("route", "pinned", "draft", "field", NOT_CHECKED)
        subject = each.message if has_siblings else each.check
        gravest.setdefault((each.release, each.position, subject), each)
    lines = Lines(text)
    releases: dict[Finding, list[str]] = {}
    for each in gravest.values():
        releases.setdefault(_finding(path, lines, each), []).append(each.release)
    return [finding._replace(releases=tuple(names)) for finding, names in releases.items()]


def _finding(path: str, lines: Lines, found: Diagnostic) -> Finding:
    not_fixed = f" Not fixed: {found.objection}." if found.objection else ""
    return Finding(
        file=path,
        line=lines.line_of(found.position),
        column=lines.column_of(found.position),
        severity=found.severity,
        kind=found.kind,
        message=without_passwords(found.message + not_fixed),
        replacement=without_passwords(found.replacement),
        fixable=bool(found.splices),
        check=found.check,
    )
