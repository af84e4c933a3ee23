import os
import sys
import warnings

import pytest

import sglang_compat as sc
from sglang_compat._base import errors
from sglang_compat._releases import catalogue, changes
from sglang_compat._runtime import environment
from tests.builds import install  # noqa: F401

# These need a real release, so they run only when named, as the matrix does.
collect_ignore = ["real", "probed", "gpu", "servers", "families", "fixes", "drafts"]


def pytest_collection_modifyitems(items):
    release = os.environ.get("EXPECTED_SGLANG", "").partition("-")[2]
    newest = catalogue.versions()[-1]
    for item in items:
        marks = {mark.name: mark.args for mark in reversed([*item.iter_markers()])}
        chosen = [newest if name == "newest" else name for name in marks.get("on", [release])]
        if release not in chosen:
            item.add_marker(pytest.mark.skip(reason=f"runs on {', '.join(chosen)} only"))
        elif "capture" in marks and not sc.get_release().has(changes.CAPTURE_SERVER):
            item.add_marker(
                pytest.mark.skip(reason=f"capture needs {changes.CAPTURE_SERVER.since}")
            )
        elif "target" in marks and not sc.get_release().has(changes.IN_PROCESS_TARGET):
            item.add_marker(
                pytest.mark.skip(reason=f"load_target needs {changes.IN_PROCESS_TARGET.since}")
            )


def pytest_collection_finish(session):
    """The support tables are made from these properties, through the JUnit report."""
    if not session.config.getoption("xmlpath"):
        return
    of_the_run = [("tested", sc.__version__)]
    if _selects_whole_folders(session.config):
        of_the_run.append(("suite_size", len(session.items)))
    for item in session.items:
        markers = {mark.name for mark in item.iter_markers()}
        item.user_properties += [*of_the_run, *((name, "") for name in sorted(markers))]


def _selects_whole_folders(config):
    filters = ("keyword", "markexpr", "deselect", "ignore", "ignore_glob", "lf")
    if any(config.getoption(name, None) for name in filters):
        return False
    return all((config.invocation_params.dir / name).is_dir() for name in config.args)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_sessionfinish(session):
    yield
    if fast_start := sys.modules.get("fast_start"):  # only in the matrix's environments
        fast_start.exit_without_teardown(int(session.exitstatus))


@pytest.fixture(autouse=True)
def _fresh_environment():
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)
    environment._edits.clear()


@pytest.fixture(autouse=True)
def _fresh_warnings():
    """Each test starts as a new process would, and sees only the warnings that it asks for."""
    errors._warned.clear()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sc.CompatWarning)
        yield
