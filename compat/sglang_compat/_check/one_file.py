"""Checks the text of one file against every release, and works out its fixed text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from .._base.files import UnreadableError
from .._base.redaction import without_passwords
from .facts import Program, Unchecked
from .findings import Diagnostic, Finding, Lines, Rewrite
from .fixes.plan import Decision, decide
from .fixes.safety import is_plain_rename
from .fixes.splice import Splice, spliced, splices_for
from .fixes.verification import means_the_same
from .project import Target
from .registry import run_checks

_UNVERIFIED = "the fixed file would not read as intended"


class Result(NamedTuple):
    findings: list[Finding]
    unchecked: Counter[Unchecked]
    splices: Sequence[Splice] = ()
    remaining: Sequence[Finding] = ()  # the findings after the splices


class _Judged(NamedTuple):
    release: str
    diagnostic: Diagnostic
    decision: Decision


class _Fixed(NamedTuple):
    splices: list[Splice]
    text: str
    left: list[_Judged]


def check_text(
    path: str,
    text: str,
    programs: list[Program],
    targets: Sequence[Target],
    read_again: Callable[[str], list[Program]] | None,
    objection: str = "",
) -> Result:
    """With `read_again`, the fixes are worked out and verified too. `objection` stops them all."""
    judged, unchecked = _judge(text, programs, targets)
    if objection:
        judged = [_without_fix(each, objection) for each in judged]
    if read_again is None:
        return Result(_findings(path, text, judged), unchecked)
    renames = [each if _is_a_rename(each) else _without_fix(each) for each in judged]
    for attempt in [judged] if renames == judged else [judged, renames]:
        if fixed := _fix(text, programs, attempt, targets, read_again):
            remaining = _findings(path, fixed.text, list(map(_without_fix, fixed.left)))
            return Result(_findings(path, text, attempt), unchecked, fixed.splices, remaining)
    return Result(_findings(path, text, list(map(_without_fix, judged))), unchecked)


def _is_a_rename(judged: _Judged) -> bool:
    fix = judged.diagnostic.fix
    return not isinstance(fix, Rewrite) or is_plain_rename(fix)


def _without_fix(judged: _Judged, objection: str = _UNVERIFIED) -> _Judged:
    refused = Decision(objection=objection)
    return judged._replace(decision=refused) if judged.decision.patches else judged


def _fix(
    text: str,
    programs: list[Program],
    judged: list[_Judged],
    targets: Sequence[Target],
    read_again: Callable[[str], list[Program]],
) -> _Fixed | None:
    """None unless the result reads as intended."""
    splices = splices_for(text, [patch for each in judged for patch in each.decision.patches])
    if not splices:
        return None
    fixed = spliced(text, splices)
    try:
        after = read_again(fixed)
    except UnreadableError:
        return None
    if not means_the_same(programs, after, splices, targets):
        return None
    left, _ = _judge(fixed, after, targets)
    new_errors = _errors(left) - _errors([each for each in judged if not each.decision.patches])
    return None if new_errors else _Fixed(splices, fixed, left)


def _errors(judged: list[_Judged]) -> Counter[str]:
    return Counter(each.release for each in judged if each.diagnostic.severity == "error")


def _judge(
    text: str, programs: list[Program], targets: Sequence[Target]
) -> tuple[list[_Judged], Counter[Unchecked]]:
    judged: list[_Judged] = []
    unchecked: Counter[Unchecked] = Counter()
    lines = Lines(text) if "sglang-compat" in text else None
    for program in programs:
        releases: list[str] = []
        diagnostics: list[Diagnostic] = []
        on_any_release: Counter[Unchecked] = Counter()
        for target in targets:
            found = list(run_checks(program, target))
            on_any_release |= Counter(each for each in found if isinstance(each, str))
            diagnostics += [each for each in found if isinstance(each, Diagnostic)]
            releases += [str(target.release.version)] * (len(diagnostics) - len(releases))
        unchecked += on_any_release + Counter(program.unchecked)
        silenced = {
            index for index, each in enumerate(diagnostics) if lines and lines.is_silenced(each)
        }
        decisions = decide(program, text, diagnostics, silenced, targets)
        for index, each in enumerate(zip(releases, diagnostics, decisions, strict=True)):
            if index not in silenced:
                judged.append(_Judged(*each))
    return judged, unchecked


def _findings(path: str, text: str, judged: list[_Judged]) -> list[Finding]:
    """One for all the releases that have the same to say, in the order of the text."""
    if not judged:
        return []
    lines = Lines(text)
    releases: dict[Finding, list[str]] = {}
    for each in sorted(_without_repeats(judged), key=lambda each: each.diagnostic.position):
        releases.setdefault(_finding(path, lines, each), []).append(each.release)
    return [finding._replace(releases=tuple(names)) for finding, names in releases.items()]


def _without_repeats(judged: list[_Judged]) -> list[_Judged]:
    """Words that several commands share are judged once for each. The gravest finding stays."""
    gravest: dict[Hashable, _Judged] = {}
    for each in judged:
        subject = _subject(each)
        if subject not in gravest or _gravity(each) > _gravity(gravest[subject]):
            gravest[subject] = each
    return [each for each in judged if each is gravest[_subject(each)]]


def _subject(judged: _Judged) -> Hashable:
    """Findings that have the same subject are repeats."""
    diagnostic = judged.diagnostic
    if diagnostic.kind in ("route", "pinned"):  # one place can have several of these
        return judged.release, diagnostic.position, diagnostic.message
    return judged.release, diagnostic.position, diagnostic.check


def _gravity(judged: _Judged) -> tuple[bool, bool]:
    return judged.diagnostic.severity == "error", judged.diagnostic.replacement is not None


def _finding(path: str, lines: Lines, judged: _Judged) -> Finding:
    diagnostic, decision = judged.diagnostic, judged.decision
    message = diagnostic.message
    if decision.objection:
        message += f" Not fixed: {decision.objection}."
    return Finding(
        file=path,
        line=lines.line_of(diagnostic.position),
        column=lines.column_of(diagnostic.position),
        severity=diagnostic.severity,
        kind=diagnostic.kind,
        releases=(),
        message=without_passwords(message),
        replacement=without_passwords(diagnostic.replacement),
        fixable=bool(decision.patches),
        check=diagnostic.check,
    )
