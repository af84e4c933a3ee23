"""The support tables: what ran on each release."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from packaging.version import Version

from sglang_compat._releases import catalogue, changes

from . import results
from .results import Result

_TITLES = (
    "SGLang",
    "Translation",
    "`load_target`",
    "`launch`",
    "Weight updates",
    "Capture server",
    "Drafts",
    "`check --fix`",
    "Tested at",
)
_GPU_TITLES = ("SGLang", "Devices", "torch", "Kernels", "Passed", "Skipped", "Failed", "Tested at")


def rows() -> dict[str, tuple[str, ...]]:
    """The cells of each release, in the order of the titles."""
    recorded = results.load()
    cells: dict[str, tuple[str, ...]] = {}
    for version in catalogue.versions():
        in_process = recorded["sglang"].get(version)
        servers = recorded["servers"].get(version)
        fixes = recorded["fixes"].get(version)
        drafts = recorded["drafts"].get(version)
        target = capture = "refused"
        if catalogue.is_at_least(version, changes.IN_PROCESS_TARGET.since):
            target = _target_cell(in_process, recorded["gpu"].get(version))
        if catalogue.is_at_least(version, changes.CAPTURE_SERVER.since):
            capture = _cell(servers, "capture")
        cells[version] = (
            _cell(in_process, "translation"),
            target,
            _cell(servers, "server"),
            _cell(servers, "updates"),
            capture,
            _drafts_cell(drafts),
            _cell(fixes, "fixes"),
            tested_at([in_process, servers, drafts, fixes]),
        )
    return cells


def _cell(result: Result | None, column: str) -> str:
    if result is None:
        return "not run"
    if result.passed.get(column) is False:
        return "failed"
    if result.problem:
        return result.problem
    return "run on CPU" if column in result.passed else "not run"


def _target_cell(on_cpu: Result | None, on_gpu: Result | None) -> str:
    if on_gpu and not on_gpu.is_success:
        return "failed on GPU"
    if on_gpu and on_cpu and on_cpu.passed.get("load_target") and not on_cpu.problem:
        return "run on GPU"
    return _cell(on_cpu, "load_target")


def _drafts_cell(result: Result | None) -> str:
    if result is None or result.problem:
        return _cell(result, "EAGLE3")
    if not result.is_success:
        return "failed"
    served = [algorithm for algorithm in ("EAGLE3", "DFlash") if algorithm in result.passed]
    return f"{' and '.join(served)} on CPU" if served else "not run"


def tested_at(runs: Iterable[Result | None]) -> str:
    """The oldest version of this package among the runs."""
    return min((run.tested for run in runs if run and run.tested), key=Version, default="")


def table() -> str:
    """Releases with equal cells share a row."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for version, cells in rows().items():
        groups.setdefault(cells, []).append(version)
    lines = [(_closed_spans(versions), *cells) for cells, versions in groups.items()]
    return markdown_table(_TITLES, lines)


def gpu_table() -> str:
    lines = []
    for version, result in results.load()["gpu"].items():
        details = result.details
        devices = f"{details['devices']} x {details['device']}"
        others = [details[name] for name in ("torch", "kernels", "passed", "skipped", "failed")]
        lines.append((version, devices, *others, tested_at([result])))
    if not lines:
        return "No run on a GPU has been recorded."
    return markdown_table(_GPU_TITLES, lines)


def markdown_table(titles: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    header, *body = (f"| {' | '.join(cells)} |" for cells in (titles, *lines))
    return "\n".join([header, "|---" * len(titles) + "|", *body])


def _closed_spans(versions: list[str]) -> str:
    """Nothing is claimed about releases after the newest."""
    newest = catalogue.versions()[-1]
    spans = catalogue.spans(versions).replace(f"{newest} and later", newest)
    return spans.replace("and later", f"to {newest}")
