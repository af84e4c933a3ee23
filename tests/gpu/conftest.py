"""The tests of the CUDA path. On a CPU or a faked GPU they are rehearsed, and count for nothing."""

import importlib.metadata
from pathlib import Path

import pytest
import torch

import sglang_compat as sc
from tests.gpu import setup
from tests.gpu.report import Report


def pytest_addoption(parser):
    parser.addoption("--device", choices=("cuda", "cpu"), default="cuda")
    parser.addoption("--report", type=Path, help="a JSON file, for `make gpu-record`")


def pytest_configure(config):
    on_cuda = config.getoption("--device") == "cuda"
    if on_cuda and not torch.cuda.is_available():
        raise pytest.UsageError("These tests need a CUDA device, and torch sees none.")
    description = {
        "tested": sc.__version__,
        "sglang": str(sc.get_release().version),
        "rehearsal": setup.IS_FAKED or not on_cuda,
        "device": torch.cuda.get_device_name() if on_cuda else "cpu",
        "devices": torch.cuda.device_count(),
        "torch": torch.__version__,
        "transformers": importlib.metadata.version("transformers"),
        "kernels": "all" if setup.HAS_ALL_KERNELS else "Triton and native",
    }
    if path := config.getoption("--report"):
        config.pluginmanager.register(Report(path.resolve(), description))


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


@pytest.fixture
def cuda(device):
    if device != "cuda":
        pytest.skip("cannot be rehearsed on a CPU")


@pytest.fixture
def load(device):
    targets = []

    def load(path, **options):
        targets.append(sc.load_target(path, **{**setup.options(device), **options}))
        return targets[-1]

    yield load
    for target in targets:
        target.close()
