"""Prints the findings as text, JSON, GitHub annotations or SARIF."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO
from urllib.parse import quote

from .._base.redaction import printable
from .findings import NOT_CHECKED, Finding, Severity
from .pins import Pin

_COLOURS = {"error": "31", "warning": "33", "note": "36"}
_COUNTED = ("error", "warning", "note", "unreadable file")


@dataclass
class Report:
    releases: list[str]
    written_for: str | None
    pin: Pin | None  # if `written_for` comes from one
    ignored: Container[str]
    lists_not_checked: bool
    files: int = 0
    fixed: int = 0
    findings: list[Finding] = field(default_factory=list)
    not_checked: Counter[str] = field(default_factory=Counter)

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in (each for each in findings if each.check not in self.ignored):
            if finding.kind != NOT_CHECKED:
                self.findings.append(finding)
                continue
            self.not_checked[finding.message] += 1
            if self.lists_not_checked:
                self.findings.append(finding._replace(message=f"not checked: {finding.message}"))

    def add_at(self, pin: Pin, severity: Severity, message: str) -> None:
        self.add([Finding(pin.file, pin.line, 1, severity, "pin", message, check="pin")])

    @property
    def works_on(self) -> list[str]:
        errors = (each for each in self.findings if each.severity == "error")
        broken = {release for error in errors for release in error.releases}
        return [release for release in self.releases if release not in broken]

    def status(self, fail_on: str) -> int:
        if any(each.kind == "unreadable" for each in self.findings):
            return 2
        return int(any(each.severity in ("error", fail_on) for each in self.findings))

    def summary(self) -> Iterator[str]:
        source = f", written for {self.written_for}" if self.written_for else ""
        source += f", as pinned in {self.pin.file}:{self.pin.line}" if self.pin else ""
        yield f"Checked {self.files} file(s) on SGLang {', '.join(self.releases)}{source}."
        if self.pin and self.releases == [self.written_for]:
            yield "To check an upgrade, add --release latest."
        counts = Counter(
            "unreadable file" if each.kind == "unreadable" else each.severity
            for each in self.findings
        )
        found = ", ".join(f"{counts[what]} {what}(s)" for what in _COUNTED if counts[what])
        if fixable := sum(each.fixable for each in self.findings):
            found += f"; {fixable} fixable with --fix"
        yield f"{f'Fixed {self.fixed}. ' if self.fixed else ''}{found or 'No findings'}."
        if len(self.releases) > 1:
            yield f"No errors found on: {', '.join(self.works_on) or 'none of these releases'}."
        if self.not_checked:
            yield f"Not checked: {'; '.join(f'{n} {why}' for why, n in self.not_checked.items())}."


def _as_text(report: Report, out: TextIO) -> None:
    is_coloured = out.isatty() and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"

    def paint(text: str, code: str) -> str:
        return f"\033[{code}m{printable(text)}\033[0m" if is_coloured else printable(text)

    by_cause: dict[tuple[str, str], list[Finding]] = {}
    for each in report.findings:
        by_cause.setdefault((each.severity, f"{each.message} [{each.check}]"), []).append(each)
    for (_, cause), (first, *repeats) in by_cause.items():
        severity = paint(f"{first.severity}:", _COLOURS[first.severity])
        print(paint(f"{_place(first)}:", "1"), severity, printable(cause), file=out)
        if first.replacement is not None:
            print("   ", paint(_advice(first), "32"), file=out)
        for each in repeats:
            own = "" if _advice(each) in ("", _advice(first)) else f" ({_advice(each)})"
            print(printable(f"    also at {_place(each)}{own}"), file=out)
    print(*map(printable, report.summary()), sep="\n", file=out)


def _place(finding: Finding) -> str:
    return f"{finding.file}:{finding.line}:{finding.column}"


def _advice(finding: Finding) -> str:
    return {None: "", "": "remove it"}.get(finding.replacement, f"use: {finding.replacement}")


def _with_advice(finding: Finding) -> str:
    return f"{finding.message}\n{_advice(finding)}".rstrip()


def _as_json(report: Report, out: TextIO) -> None:
    keys = ("releases", "written_for", "works_on", "files", "fixed", "not_checked")
    findings = [each._asdict() for each in report.findings]
    whole = {"findings": findings, **{key: getattr(report, key) for key in keys}}
    whole["pin"] = report.pin and report.pin._asdict()
    print(json.dumps(whole, indent=1), file=out)


def _as_annotations(report: Report, out: TextIO) -> None:
    def escaped(text: str) -> str:
        return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))

    for each in report.findings:
        level = "notice" if each.severity == "note" else each.severity
        file = escaped(each.file).replace(":", "%3A").replace(",", "%2C")
        place = f"file={file},line={each.line},col={each.column},title=sglang-compat [{each.check}]"
        print(f"::{level} {place}::{escaped(_with_advice(each))}", file=out)
    print(*map(printable, report.summary()), sep="\n", file=out)


def _as_sarif(report: Report, out: TextIO) -> None:
    rules = [{"id": name} for name in sorted({each.check for each in report.findings})]
    run = {
        "tool": {"driver": {"name": "sglang-compat", "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "results": list(map(_sarif_result, report.findings)),
        "properties": {"summary": list(report.summary())},
    }
    print(json.dumps({"version": "2.1.0", "runs": [run]}, indent=1), file=out)


def _sarif_result(finding: Finding) -> object:
    path = Path(finding.file)
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path))
    region = {"startLine": finding.line, "startColumn": finding.column}
    return {
        "ruleId": finding.check,
        "level": finding.severity,
        "message": {"text": _with_advice(finding)},
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
    }


FORMATS = {"text": _as_text, "json": _as_json, "github": _as_annotations, "sarif": _as_sarif}
