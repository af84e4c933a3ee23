"""The `check` command: reports each file, and shows or writes its fixes."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from .._files import UnreadableError
from . import Checked, Checker, unreadable
from .judge import Judge
from .model import Finding
from .report import FORMATS, Report, unified_diff
from .writing import replace_file


def run(paths: Sequence[str], judges: Sequence[Judge], style: str, fix: bool, diff: bool) -> int:
    # With `diff`, standard output is a patch and nothing else.
    releases = [str(judge.release.version) for judge in judges]
    report = FORMATS[style](sys.stderr if diff else sys.stdout, releases)
    for checked in Checker(judges, fix or diff).run(paths):
        if diff:
            sys.stdout.write(_patch(checked))
        for finding in _write(checked, report) if fix else checked.findings:
            report.add(finding)
    report.finish()
    return report.status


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
