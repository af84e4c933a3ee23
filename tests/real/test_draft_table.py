"""The table of drafts, against the classes of the installed release."""

import pytest

import sglang_compat as sc
from sglang_compat._releases import drafts


@pytest.fixture(scope="module")
def models():
    from sglang.srt.models.registry import ModelRegistry

    return ModelRegistry.models


def test_it_has_every_model_that_can_be_imported_here(models):
    assert len(models) > 30
    assert [name for name in models if not drafts.has(sc.get_release(), "models", name)] == []


@pytest.mark.parametrize("algorithm", ["eagle3", "dflash"])
def test_it_has_every_target_with_a_hook(models, algorithm):
    from sglang.srt.speculative.spec_info import SpeculativeAlgorithm

    release = sc.get_release()
    has_algorithm = hasattr(SpeculativeAlgorithm, algorithm.upper())
    assert drafts.has(release, "algorithms", algorithm) == has_algorithm
    kinds = [f"{kind} drafts" for kind in ("eagle3", "dflash", "dspark")]
    for name, model in models.items():
        sglangs = [each for each in model.__mro__ if each.__module__.startswith("sglang.")]
        passes_calls_on = any("__getattr__" in vars(each) for each in sglangs)
        if not passes_calls_on and not any(drafts.has(release, kind, name) for kind in kinds):
            has_hook = has_algorithm and hasattr(model, f"set_{algorithm}_layers_to_capture")
            assert drafts.has(release, f"{algorithm} targets", name) == has_hook, name
