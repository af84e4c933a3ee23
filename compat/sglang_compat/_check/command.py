"""The `check` command: reports each file, and shows or writes its fixes."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace

from .._base.files import UnreadableError
from .._base.redaction import printable
from .._base.replacing import replace_file
from .._releases import get_release
from .files import ListingError
from .findings import Finding
from .fixes.patch import unified_diff
from .fixes.splice import spliced
from .project import Project
from .registry import all_checks
from .report import FORMATS, Report
from .settings import Settings, settings_for
from .tree import Checked, Tree, unreadable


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
    known = list(all_checks())
    if unknown := sorted(set(settings.ignore).difference(known)):
        raise UnreadableError(f"cannot ignore {unknown[0]}. The checks are {', '.join(known)}.")
    return settings


def _run(arguments: argparse.Namespace, settings: Settings) -> int:
    project = Project(arguments.paths, settings)
    tree = Tree(arguments.paths, project)
    releases = dict.fromkeys(map(get_release, settings.releases)) or [get_release()]
    targets = [project.target(release, settings.written_for) for release in releases]
    report = Report([str(each.release.version) for each in targets], arguments.list_not_checked)
    for checked in tree.check(targets, fixes=arguments.fix or arguments.diff):
        path, result, text = checked
        report.files += text is not None
        if arguments.diff and text and result.splices:
            sys.stdout.buffer.write(unified_diff(path, text, result.splices))
        report.add(_write(checked, report) if arguments.fix else result.findings)
    # With --diff, standard output is a patch and nothing else.
    FORMATS[arguments.format](report, sys.stderr if arguments.diff else sys.stdout)
    return report.status(settings.fail_on)


def _write(checked: Checked, report: Report) -> Sequence[Finding]:
    """Returns the findings that are left."""
    path, result, text = checked
    if text is None or not result.splices:
        return result.findings
    fixed = spliced(text.content, result.splices)
    try:
        replace_file(path, text.encode(text.content), text.encode(fixed))
    except UnreadableError as error:
        return [*result.findings, *unreadable(path, error, "write").result.findings]
    report.fixed += len({finding[:3] for finding in result.findings if finding.fixable})
    return result.remaining
