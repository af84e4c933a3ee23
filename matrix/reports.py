"""Reads pytest's JUnit reports. tests/conftest.py adds the properties that are read here."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

Outcome = Literal["passed", "skipped", "failed"]


@dataclass(frozen=True)
class Case:
    outcome: Outcome
    properties: dict[str, str]  # includes the names of the test's markers


@dataclass(frozen=True)
class Report:
    cases: list[Case] = field(default_factory=list)
    properties: dict[str, str] = field(default_factory=dict)  # of the run as a whole

    @property
    def tested(self) -> str | None:
        """The version of this package that the tests imported."""
        versions = (case.properties.get("tested") for case in self.cases)
        return next(filter(None, versions), None)

    @property
    def is_complete(self) -> bool:
        """Whether the whole suite was selected, and each of its tests came to an end."""
        ended = [case for case in self.cases if "suite_size" in case.properties]
        return bool(ended) and len(ended) >= int(ended[0].properties["suite_size"])

    def count(self, outcome: Outcome) -> int:
        return sum(case.outcome == outcome for case in self.cases)


def read_report(path: Path) -> Report:
    """A run that crashed leaves no report, or half of one. Both read as an empty report."""
    try:
        tree = ElementTree.parse(path)
    except (FileNotFoundError, ElementTree.ParseError):
        return Report()
    cases = [Case(_outcome(case), _properties(case)) for case in tree.iter("testcase")]
    suite = next(tree.iter("testsuite"), None)
    return Report(cases, {} if suite is None else _properties(suite))


def _outcome(case: ElementTree.Element) -> Outcome:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "passed" if case.find("skipped") is None else "skipped"


def _properties(element: ElementTree.Element) -> dict[str, str]:
    items = element.findall("properties/property")
    return {item.attrib["name"]: item.get("value", "") for item in items}
