"""The `check` command: reports each file, and shows or writes its fixes."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from .._base.files import UnreadableError
from .._base.redaction import printable
from .._base.replacing import replace_file
from .._options import passthrough_names, source_release
from .._releases import get_release
from .files import ListingError
from .findings import Finding
from .fixes.patch import unified_diff
from .fixes.splice import spliced
from .project import Project, Target
from .report import FORMATS, Report
from .settings import Settings, settings_for
from .tree import Checked, TreeChecker, unreadable


def run(arguments: argparse.Namespace) -> int:
    try:
        return _run(arguments, settings_for(arguments.paths[0]))
    except (UnreadableError, ListingError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        return 2


def _run(arguments: argparse.Namespace, settings: Settings) -> int:
    targets = _targets(arguments, settings)
    releases = [str(target.release.version) for target in targets]
    # With --diff, standard output is a patch and nothing else.
    report = FORMATS[arguments.format](sys.stderr if arguments.diff else sys.stdout, releases)
    checker = TreeChecker(targets, settings.excludes, fixes=arguments.fix or arguments.diff)
    for checked in checker.run(arguments.paths):
        if arguments.diff and checked.text and checked.result.splices:
            sys.stdout.buffer.write(
                unified_diff(checked.path, checked.text, checked.result.splices)
            )
        for finding in _write(checked, report) if arguments.fix else checked.result.findings:
            report.add(finding)
        report.unchecked += checked.result.unchecked
    report.finish()
    return report.status(arguments.fail_on or settings.fail_on)


def _targets(arguments: argparse.Namespace, settings: Settings) -> list[Target]:
    """A flag replaces its key in the settings, except that passthrough names add up."""
    project = Project(arguments.paths)
    project.seen.translated_prefixes.update(
        prefix.lstrip("-").replace("_", "-") for prefix in settings.translated_prefixes
    )
    releases = dict.fromkeys(map(get_release, arguments.release or settings.releases or [None]))
    written_for = arguments.written_for or settings.written_for
    passthrough = passthrough_names([*arguments.passthrough, *settings.passthrough])
    return [
        Target(release, source_release(written_for, release), passthrough, project)
        for release in releases
    ]


def _write(checked: Checked, report: Report) -> Sequence[Finding]:
    """Returns the findings that are left."""
    path, result, text = checked
    if text is None or not result.splices:
        return result.findings
    try:
        replace_file(
            path, text.encode(text.content), text.encode(spliced(text.content, result.splices))
        )
    except UnreadableError as error:
        return [*result.findings, *unreadable(path, error, "write").result.findings]
    report.fixed += len({finding[:3] for finding in result.findings if finding.fixable})
    return result.remaining
