"""What ran with real servers on each release, taken from the matrix's test reports."""

from __future__ import annotations

import json
from pathlib import Path
from xml.etree import ElementTree

from sglang_compat._releases import catalogue
from sglang_compat._server.capture.settings import FIRST_RELEASE

from .paths import MATRIX

RESULTS = MATRIX / "servers.json"
# Each column of the table, by the marker of its tests.
COLUMNS = {"server": "`launch`", "updates": "Weight updates", "capture": "Capture server"}
Results = dict[str, dict[str, str]]


def summarise(report: Path) -> dict[str, str]:
    outcomes: dict[str, set[str]] = {marker: set() for marker in COLUMNS}
    for case in ElementTree.parse(report).iter("testcase"):
        marks = {item.get("name") for item in case.iter("property")}
        has_failed = case.find("failure") is not None or case.find("error") is not None
        # A test that broke before it could be marked may belong to any column.
        for marker in COLUMNS.keys() & marks if marks else COLUMNS:
            if has_failed:
                outcomes[marker].add("failed")
            elif case.find("skipped") is None:
                outcomes[marker].add("run on CPU")
    return {
        marker: "failed" if "failed" in found else "run on CPU"
        for marker, found in outcomes.items()
        if found
    }


def record(reports: Path) -> None:
    """Releases without a report keep their earlier result."""
    results = load()
    for report in reports.glob("servers-*/servers.xml"):
        results[report.parent.name.removeprefix("servers-")] = summarise(report)
    lines = [f' "{v}": {json.dumps(results[v])}' for v in catalogue.versions() if v in results]
    RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def load() -> Results:
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def levels(version: str) -> tuple[str, ...]:
    result = dict(load().get(version, {}))
    if not catalogue.is_at_least(version, FIRST_RELEASE):
        result["capture"] = "refused"
    return tuple(result.get(marker, "not run") for marker in COLUMNS)
