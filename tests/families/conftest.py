import pytest

from tests.families import interpreter, kernels
from tests.families.checkpoints import FAMILIES, checkpoint
from tests.models import CPU
from tests.real.conftest import _imported_once, load  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def _prepared_interpreter():
    interpreter.prepare()


@pytest.fixture
def family(request, monkeypatch):
    """The folder and options of the test's family, with its kernels ready to run on a CPU."""
    name, _ = request.node.get_closest_marker("shows").args
    variant = getattr(request, "param", name)
    recipe = FAMILIES[variant]
    path = checkpoint(variant)
    for need in recipe.needs:
        getattr(kernels, need)(monkeypatch)
    return path, {**CPU, "max_total_tokens": 256, "attention_backend": recipe.attention}


def pytest_configure(config):
    config.addinivalue_line("markers", "shows(family, feature): a cell of the table of families")


def pytest_collection_modifyitems(items):
    for item in items:
        if mark := item.get_closest_marker("shows"):
            item.user_properties += zip(("family", "feature"), mark.args, strict=True)
