"""The table of the model families and features that matched Transformers."""

from __future__ import annotations

from . import results
from .results import Result
from .schedule import main_releases
from .support import markdown_table, tested_at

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


def table() -> str:
    """The main releases get a column each. The others ran a few families, and get a row each."""
    runs = results.load()["families"]
    if not runs:
        return "No run of the family tests has been recorded."
    columns: dict[str, Result] = {}
    others: dict[str, Result] = {}
    for version, result in runs.items():
        group = columns if version in main_releases() else others
        group[version] = result
    parts = [
        _main_table(columns),
        f"The configs are the examples in SpecForge at commit `{SPECFORGE_COMMIT}`.",
    ]
    if others:
        lines = [
            (title, _in_one_line(result), tested_at([result])) for title, result in others.items()
        ]
        parts.append(markdown_table(("Other releases", "What ran", "Tested at"), lines))
    return "\n\n".join(parts)


def _main_table(columns: dict[str, Result]) -> str:
    families = set(SPECFORGE_CONFIGS)
    for result in columns.values():
        families.update(_features_by_family(result))
    lines = []
    for family in sorted(families, key=str.lower):
        cells = [_cell(result, family) for result in columns.values()]
        lines.append([family, str(SPECFORGE_CONFIGS.get(family, "")), *cells])
    total = sum(SPECFORGE_CONFIGS.values())
    counts = [f"**{_compared_configs(result)}**" for result in columns.values()]
    lines.append(["**Configs on a compared family**", f"**{total}**", *counts])
    lines.append(["Tested at", "", *(tested_at([result]) for result in columns.values())])
    return markdown_table(["Family", "SpecForge configs", *columns], lines)


def _in_one_line(result: Result) -> str:
    if result.problem:
        return f"**{result.problem}**"
    families = sorted(_features_by_family(result), key=str.lower)
    return "; ".join(f"{family}: {_cell(result, family)}" for family in families) or "not run"


def _features_by_family(result: Result) -> dict[str, dict[str, bool]]:
    families: dict[str, dict[str, bool]] = {}
    for cell, passed in result.passed.items():
        family, _, feature = cell.partition(": ")
        families.setdefault(family, {})[feature] = passed
    return families


def _cell(result: Result, family: str) -> str:
    if result.problem:
        return f"**{result.problem}**"
    features = _features_by_family(result).get(family, {})
    names = sorted(features, key=lambda name: (name != _COMPARED, len(name), name))
    shown = [name if features[name] else f"**{name} failed**" for name in names]
    return ", ".join(shown) or "not run"


def _compared_configs(result: Result) -> int:
    if result.problem:
        return 0
    compared = [name for name in SPECFORGE_CONFIGS if result.passed.get(f"{name}: {_COMPARED}")]
    return sum(SPECFORGE_CONFIGS[name] for name in compared)
