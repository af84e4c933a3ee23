"""Prints findings as they come, as text, JSON or GitHub annotations."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Sequence
from typing import TextIO

from .._base.redaction import printable
from .facts import Unchecked
from .findings import Finding

_COLOURS = {"error": "31", "warning": "33", "note": "36"}


class Report:
    """The text format."""

    def __init__(self, out: TextIO, releases: Sequence[str]) -> None:
        self.out, self.releases = out, releases
        self.counts: Counter[str] = Counter()
        self.fixed = 0
        self.unchecked: Counter[Unchecked] = Counter()
        self._broken: set[str] = set()
        self._colour = (
            out.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        )

    def add(self, finding: Finding) -> None:
        self.show(finding)
        self.counts["unreadable" if finding.kind == "unreadable" else finding.severity] += 1
        self.counts["fixable"] += finding.fixable
        if finding.severity == "error":
            self._broken.update(finding.releases)

    @property
    def works_on(self) -> list[str]:
        return [release for release in self.releases if release not in self._broken]

    def status(self, fail_on: str) -> int:
        if self.counts["unreadable"]:
            return 2
        return 1 if self.counts["error"] or self.counts[fail_on] else 0

    def show(self, finding: Finding) -> None:
        place = self._paint(printable(f"{finding.file}:{finding.line}:{finding.column}:"), "1")
        severity = self._paint(f"{finding.severity}:", _COLOURS[finding.severity])
        print(place, severity, printable(finding.message), file=self.out)
        if finding.replacement is not None:
            print("   ", self._paint(printable(_advice(finding)), "32"), file=self.out)

    def finish(self) -> None:
        labels = {
            "error": "error(s)",
            "warning": "warning(s)",
            "note": "note(s)",
            "unreadable": "unreadable file(s)",
        }
        parts = [f"{self.counts[key]} {label}" for key, label in labels.items() if self.counts[key]]
        summary = ", ".join(parts) or "No findings"
        summary += (
            f"; {self.counts['fixable']} fixable with --fix" if self.counts["fixable"] else ""
        )
        print(f"{f'Fixed {self.fixed}. ' if self.fixed else ''}{summary}.", file=self.out)
        if len(self.releases) > 1:
            print(
                f"No errors found on: {', '.join(self.works_on) or 'none of these releases'}.",
                file=self.out,
            )
        if self.unchecked:
            counts = (f"{count} {what}" for what, count in self.unchecked.items())
            print(f"Not checked: {'; '.join(counts)}.", file=self.out)

    def _paint(self, text: str, code: str) -> str:
        return f"\033[{code}m{text}\033[0m" if self._colour else text


def _advice(finding: Finding) -> str:
    return f"use: {finding.replacement}" if finding.replacement else "remove it"


class JsonReport(Report):
    def show(self, finding: Finding) -> None:
        opening = ",\n" if self.counts else '{"findings": [\n'
        self.out.write(f"{opening}  {json.dumps(finding._asdict())}")

    def finish(self) -> None:
        rest = json.dumps(
            {
                "releases": self.releases,
                "works_on": self.works_on,
                "fixed": self.fixed,
                "not_checked": self.unchecked,
            }
        )
        print("\n]" if self.counts else '{"findings": []', rest[1:], sep=", ", file=self.out)


class GithubReport(Report):
    def show(self, finding: Finding) -> None:
        level = "notice" if finding.severity == "note" else finding.severity
        advice = "" if finding.replacement is None else f"\n{_advice(finding)}"
        file = _escaped(finding.file).replace(":", "%3A").replace(",", "%2C")
        place = f"file={file},line={finding.line},col={finding.column},title=sglang-compat"
        print(f"::{level} {place}::{_escaped(finding.message + advice)}", file=self.out)


def _escaped(text: str) -> str:
    return printable(text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A"))


FORMATS = {"text": Report, "json": JsonReport, "github": GithubReport}
