"""The tests of the CUDA path. With --device=cpu they are rehearsed, and count for nothing."""

import importlib.metadata

import pytest
import torch

import sglang_compat as sc
from tests.gpu import setup


def pytest_addoption(parser):
    parser.addoption("--device", choices=("cuda", "cpu"), default="cuda")


@pytest.fixture(scope="session")
def device(request):
    return request.config.getoption("--device")


@pytest.fixture(scope="session", autouse=True)
def _described(device, record_testsuite_property):
    """The support table is made from these, through the JUnit report."""
    if device == "cuda" and not torch.cuda.is_available():
        pytest.exit("These tests need a CUDA device, and torch sees none.", returncode=2)
    on_gpu = device == "cuda"
    for name, value in {
        "sglang": sc.get_release().version,
        "device": torch.cuda.get_device_name() if on_gpu else "cpu",
        "devices": torch.cuda.device_count(),
        "torch": torch.__version__,
        "transformers": importlib.metadata.version("transformers"),
        "kernels": "all" if setup.HAS_ALL_KERNELS else "Triton and native",
    }.items():
        record_testsuite_property(name, value)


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
