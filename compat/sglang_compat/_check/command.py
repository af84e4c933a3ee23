"""The `check` command: reports each file, and shows or writes its fixes."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from .._base.errors import NotInstalledError
from .._base.files import UnreadableError
from .._base.redaction import printable
from .._base.replacing import replace_file
from .._releases import Release, catalogue, get_release
from .files import ListingError
from .findings import Finding
from .fixes.patch import unified_diff
from .one_file import Result
from .project import Project
from .registry import all_checks
from .report import FORMATS, Report
from .settings import Settings, settings_for
from .tree import Tree, unreadable


def run(arguments: argparse.Namespace) -> int:
    try:
        return _run(arguments, _settings(arguments))
    except (UnreadableError, ListingError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        return 2


def _settings(arguments: argparse.Namespace) -> Settings:
    """A flag replaces its key in the file, except that lists of names add up."""
    written = settings_for(arguments.paths[0])
    settings = replace(
        written,
        releases=arguments.release or written.releases,
        written_for=arguments.written_for or written.written_for,
        fail_on=arguments.fail_on or written.fail_on,
        passthrough=[*arguments.passthrough, *written.passthrough],
        ignore=[*arguments.ignore, *written.ignore],
    )
    known = sorted([*all_checks(), "file", "pin"])
    if unknown := sorted(set(settings.ignore).difference(known)):
        raise UnreadableError(f"cannot ignore {unknown[0]}. The checks are {', '.join(known)}.")
    return settings


def _run(arguments: argparse.Namespace, settings: Settings) -> int:
    project, fixes = Project(arguments.paths, settings), arguments.fix or arguments.diff
    tree = Tree(arguments.paths, project)
    pin = None if settings.written_for else next(iter(project.pins), None)
    written_for = pin.version if pin else settings.written_for
    targets = [project.target(each, written_for) for each in _releases(project, fixes=fixes)]
    releases = [str(target.release.version) for target in targets]
    report = Report(releases, written_for, pin, settings.ignore, arguments.list_not_checked)
    if pin and len(project.pins) > 1:
        message = (
            f"The pins of SGLang disagree: {', '.join(map(str, project.pins))}. The newest is "
            "used. Give --written-for, or exclude the files of the others."
        )
        report.add([Finding(pin.file, pin.line, 1, "note", "pin", message, check="pin")])
    broken: dict[str, str] = {}  # a pinned release, and the first file whose fix breaks it
    for result in tree.check(targets, fixes=fixes):
        path, text = result.path, result.text
        report.files += text is not None
        findings: Sequence[Finding] = result.findings
        if text and result.fixed is not None and fixes:
            old, new = text.encode(text.content), text.encode(result.fixed)
            broken = {str(each.release.version): path for each in result.broken} | broken
            if arguments.diff:
                sys.stdout.buffer.write(unified_diff(path, old, new))
            else:
                findings = _write(path, old, new, result, report)
        report.add(findings)
    for each in project.pins if broken else ():
        if each.version in broken and each.version not in releases:
            message = (
                f"This pins SGLang {each.version}, on which the fixed {broken[each.version]} no "
                "longer works. Change the pin to the release that you fixed for."
            )
            report.add([Finding(each.file, each.line, 1, "error", "pin", message, check="pin")])
    # With --diff, standard output is a patch and nothing else.
    FORMATS[arguments.format](report, sys.stderr if arguments.diff else sys.stdout)
    return report.status(settings.fail_on)


def _releases(project: Project, *, fixes: bool) -> Iterable[Release]:
    """Those that are named, or the installed one, or the pinned one, or the latest."""
    latest = catalogue.versions()[-1]
    if named := project.settings.releases:
        return dict.fromkeys(get_release(latest if each == "latest" else each) for each in named)
    with suppress(NotInstalledError):
        return [get_release()]
    if pin := next(iter(project.pins), None):
        if catalogue.at_or_before(catalogue.parse_version(pin.version)) is None:
            raise UnreadableError(f"the pin, SGLang {pin}, is too old to check. Give --release.")
        return [get_release(pin.version)]
    if fixes:
        raise UnreadableError("SGLang is neither installed nor pinned. Give --release to fix for.")
    return [get_release(latest)]


def _write(path: str, old: bytes, new: bytes, result: Result, report: Report) -> Sequence[Finding]:
    """Returns the findings that are left."""
    try:
        replace_file(path, old, new)
    except UnreadableError as error:
        return [*result.findings, *unreadable(path, error, "write").findings]
    report.fixed += len({(*each[:3], each.replacement) for each in result.findings if each.fixable})
    return result.remaining
