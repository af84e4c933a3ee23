import functools
import gc
import sys

import pytest

import sglang_compat as sc
from tests import models


@pytest.fixture(scope="session", autouse=True)
def _imported_once():
    if sc.get_release().since("0.5.4"):
        from sglang.srt.model_executor import model_runner  # noqa: F401
        from sglang.srt.models import registry  # noqa: F401

        _ask_for_the_cpu_topology_once()
    gc.freeze()
    yield
    gc.unfreeze()


def _ask_for_the_cpu_topology_once():
    """Each load would run `lscpu` ten times."""
    for name, module in list(sys.modules.items()):
        if name.startswith("sglang.srt.utils") and "parse_lscpu_topology" in vars(module):
            module.parse_lscpu_topology = functools.cache(module.parse_lscpu_topology)


@pytest.fixture(autouse=True)
def _old_objects_are_not_collected():
    """Each close() collects garbage, and would walk every module and model loaded so far."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def local():
    """The folder of a model on the hub. By its name, each load would ask the hub again."""
    from huggingface_hub import snapshot_download

    files = ["*.json", "*.txt", "model.safetensors"]
    return functools.cache(lambda name: snapshot_download(name, allow_patterns=files))


@pytest.fixture
def load():
    """`load_target` for a CPU. Whatever is still open is closed afterwards."""
    targets = []

    def load(path=None, **options):
        options = {**models.CPU, "max_total_tokens": 512, **options}
        targets.append(sc.load_target(path or models.saved(), **options))
        return targets[-1]

    yield load
    for target in targets:
        target.close()
