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
from .pins import deciding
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
    pins = [] if settings.written_for else deciding(project.all_pins)
    pin = next(iter(pins), None)
    written_for = pin.version if pin else settings.written_for
    targets = [project.target(each, written_for) for each in _releases(project, fixes=fixes)]
    releases = [str(target.release.version) for target in targets]
    report = Report(releases, written_for, pin, settings.ignore, arguments.list_not_checked)
    if pins[1:]:
        cause = f"The pins of SGLang disagree: {', '.join(map(str, pins))}. The newest is used."
        remedy = "Give --written-for, or exclude the files of the others."
        report.add_at(pins[0], "note", f"{cause} {remedy}")
    for each in () if written_for else (p for p in project.all_pins if "@" in p.specifier):
        cause = "This pins a commit whose release is not known, so a fix may break it."
        report.add_at(each, "warning" if fixes else "note", f"{cause} Give --written-for.")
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
    for version, each in project.pinned.items() if broken else ():
        if version in broken and version not in releases:
            verb = "pins" if version == each.version else "allows"
            cause = f"This {verb} SGLang {version}, on which the fixed {broken[version]}"
            remedy = "Change the pin to the release that you fixed for."
            report.add_at(each, "error", f"{cause} no longer works. {remedy}")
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
    pin = next(iter(deciding(project.all_pins)), None)
    if pin and catalogue.at_or_before(catalogue.parse_version(pin.version)):
        return [get_release(pin.version)]
    if fixes:
        cause = f"{pin} is too old" if pin else "is neither installed nor pinned"
        raise UnreadableError(f"SGLang {cause}. Give --release to fix for.")
    return [get_release(latest)]


def _write(path: str, old: bytes, new: bytes, result: Result, report: Report) -> Sequence[Finding]:
    """Returns the findings that are left."""
    try:
        replace_file(path, old, new)
    except UnreadableError as error:
        return [*result.findings, *unreadable(path, error, "write").findings]
    report.fixed += len({(*each[:3], each.replacement) for each in result.findings if each.fixable})
    return result.remaining
