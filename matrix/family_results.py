"""Which model families and features matched Transformers, taken from the reports of their tests."""

from __future__ import annotations

import json
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

from sglang_compat._releases import catalogue

from .paths import MATRIX

RESULTS = MATRIX / "families.json"
# How many of the files in SpecForge's examples/configs have a target of each family.
SPECFORGE_COMMIT = "a6b6b02"
SPECFORGE_CONFIGS = {
    "DeepSeek-V2": 1,
    "DeepSeek-V3": 2,
    "Gemma 3": 1,
    "GLM-5.2": 1,
    "gpt-oss": 2,
    "Inkling": 1,
    "Kimi K3": 1,
    "LFM2": 1,
    "Ling": 2,
    "Llama": 3,
    "Llama 4": 1,
    "LongCat-Flash": 2,
    "Phi-3": 1,
    "Qwen2": 5,
    "Qwen3": 21,
    "Qwen3-MoE": 6,
    "Qwen3-Next": 2,
    "Qwen3.5": 8,
    "Qwen3.5-MoE": 3,
}
_COMPARED = "text"
Results = dict[str, dict[str, dict[str, bool]]]  # release, family, feature: whether it passed


def load() -> Results:
    return json.loads(RESULTS.read_text(encoding="utf-8")) if RESULTS.exists() else {}


def record(reports: Path) -> None:
    """Releases without a report keep their earlier result."""
    results = load()
    for report in reports.glob("families-*/families.xml"):
        results[report.parent.name.removeprefix("families-")] = summarise(report)
    ordered = {
        version: results[version] for version in catalogue.versions() if results.get(version)
    }
    RESULTS.write_text(json.dumps(ordered, indent=1) + "\n", encoding="utf-8")


def summarise(report: Path) -> dict[str, dict[str, bool]]:
    """A feature passed if a test of it ran, and none failed."""
    try:
        cases = list(ElementTree.parse(report).iter("testcase"))
    except ElementTree.ParseError:
        raise SystemExit(f"{report} is not a whole test report. Run its tests again.") from None
    families: defaultdict[str, dict[str, bool]] = defaultdict(dict)
    for case in cases:
        shows = {item.attrib["name"]: item.attrib["value"] for item in case.iter("property")}
        if "family" in shows and case.find("skipped") is None:
            passed = case.find("failure") is None and case.find("error") is None
            features = families[shows["family"]]
            features[shows["feature"]] = passed and features.get(shows["feature"], True)
    return {family: dict(sorted(families[family].items())) for family in sorted(families)}


def table() -> str:
    results = load()
    if not results:
        return "No run of the family tests has been recorded."
    families = {*SPECFORGE_CONFIGS, *(family for run in results.values() for family in run)}
    rows = [["Family", "SpecForge configs", *results]]
    for family in sorted(families, key=str.lower):
        cells = (_cell(run.get(family, {})) for run in results.values())
        rows.append([family, str(SPECFORGE_CONFIGS.get(family, "")), *cells])
    counts = (f"**{_compared_configs(run)}**" for run in results.values())
    total = sum(SPECFORGE_CONFIGS.values())
    rows.append(["**Configs on a compared family**", f"**{total}**", *counts])
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    source = f"The configs are the examples in SpecForge at commit `{SPECFORGE_COMMIT}`."
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body, "", source])


def _cell(features: dict[str, bool]) -> str:
    names = sorted(features, key=lambda name: (name != _COMPARED, len(name), name))
    shown = (name if features[name] else f"**{name} failed**" for name in names)
    return ", ".join(shown) or "not run"


def _compared_configs(run: dict[str, dict[str, bool]]) -> int:
    compared = (family for family, features in run.items() if features.get(_COMPARED))
    return sum(SPECFORGE_CONFIGS.get(family, 0) for family in compared)
