"""Takes a report of the GPU tests into the results."""

from __future__ import annotations

from pathlib import Path

from sglang_compat._releases import catalogue

from .reports import read_report
from .results import Result, load, save

_GPU_SETUP = ("device", "devices", "torch", "kernels")


def record_gpu(path: Path) -> None:
    report = read_report(path)
    if not {"sglang", *_GPU_SETUP} <= report.properties.keys():
        raise SystemExit(f"{path} is not a report of the GPU tests. Run them first.")
    passed, failed = report.count("passed"), report.count("failed")
    if report.properties["device"] == "cpu" or passed + failed == 0:
        raise SystemExit(f"In {path}, no test ran on a GPU. Nothing was recorded.")
    if not report.is_complete and not failed:
        raise SystemExit(f"In {path}, only some of the GPU tests ran. Run all of them.")
    version = report.properties["sglang"]
    if version not in catalogue.versions():
        raise SystemExit(f"SGLang {version} is not in the catalogue. Run `make add` first.")
    details = {name: report.properties[name] for name in _GPU_SETUP}
    details.update(passed=str(passed), skipped=str(report.count("skipped")), failed=str(failed))
    results = load()
    results["gpu"][version] = Result(report.tested, {"load_target": not failed}, details=details)
    save(results)
