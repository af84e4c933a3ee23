"""A pytest plugin that rewrites its report around each test, so that a killed run leaves one."""

import json

import pytest


class Report:
    """matrix/gpu_results.py reads it. Nothing passes before its teardown has ended."""

    def __init__(self, path, setup):
        self._path = path
        self._content = {"setup": setup, "suite": None, "tests": {}}
        self._phases = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, config, items):
        """Before -k deselects any. If files were chosen or ignored, the suite is not known."""
        in_folders = all((config.invocation_params.dir / name).is_dir() for name in config.args)
        filters = ("ignore", "ignore_glob", "lf", "continue_on_collection_errors")
        if in_folders and not any(config.getoption(name, None) for name in filters):
            self._content["suite"] = sorted(item.nodeid for item in items)
        self._write()

    def pytest_runtest_logstart(self, nodeid):
        self._phases = []
        self._content["tests"][nodeid] = {"outcome": "unfinished"}
        self._write()

    def pytest_runtest_logreport(self, report):
        self._phases.append(report)

    def pytest_runtest_logfinish(self, nodeid):
        outcomes = {phase.outcome for phase in self._phases}
        last = self._phases[-1]
        self._content["tests"][nodeid] = {
            "outcome": next(name for name in ("failed", "skipped", "passed") if name in outcomes),
            "seconds": round(sum(phase.duration for phase in self._phases), 1),
            "measured": dict(last.user_properties),
            "why": "".join(phase.longreprtext for phase in self._phases),
            "log": last.capstderr + last.caplog if "failed" in outcomes else "",
        }
        self._write()

    def _write(self):
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_suffix(".draft")
        draft.write_text(json.dumps(self._content, indent=1) + "\n")
        draft.replace(self._path)
