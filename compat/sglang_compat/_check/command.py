"""The `check` command: reports each file, and shows or writes its fixes."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from .._errors import refusal
from .._files import UnreadableError
from .._releases import get_release
from .._translation import source_release
from .._translation.inputs import passthrough_names
from . import Checked, Checker, unreadable
from .judge import Judge
from .model import Finding
from .report import FORMATS, Report, unified_diff
from .writing import replace_file


def run(arguments: argparse.Namespace) -> int:
    paths, style, fix, diff = arguments.paths, arguments.format, arguments.fix, arguments.diff
    targets = dict.fromkeys(map(get_release, arguments.release or [None]))
    if len(targets) > 1 and (fix or diff):
        raise refusal("invalid", "release", "--fix and --diff write for one release. Give one.")
    patched = passthrough_names(arguments.passthrough)
    judges = [Judge(r, source_release(arguments.written_for, r), patched) for r in targets]
    # With `diff`, standard output is a patch and nothing else.
    releases = [str(judge.release.version) for judge in judges]
    report = FORMATS[style](sys.stderr if diff else sys.stdout, releases)
    for checked in Checker(judges, fix or diff).run(paths):
        if diff:
            sys.stdout.write(_patch(checked))
        for finding in _write(checked, report) if fix else checked.findings:
            report.add(finding)
    report.finish()
    has_only_warnings = report.status == 1 and not report.counts["error"]
    return 0 if has_only_warnings and arguments.fail_on == "error" else report.status


def _patch(checked: Checked) -> str:
    path, _, text, fixed, _ = checked
    if text is None or fixed is None:
        return ""
    mark = "\ufeff" if text.mark and text.encoding == "utf-8" else ""
    return unified_diff(path, mark + text.content, mark + fixed)


def _write(checked: Checked, report: Report) -> Sequence[Finding]:
    """Returns the findings that are left."""
    path, findings, text, fixed, remaining = checked
    if text is None or fixed is None:
        return findings
    try:
        replace_file(path, text.encode(text.content), text.encode(fixed))
    except UnreadableError as error:
        return [*findings, *unreadable(path, error, "write").findings]
    report.fixed += sum(finding.fixable for finding in findings)
    return remaining
