"""Hooks that exist and do not work, and models that SGLang fails to build."""

import pytest
import torch.distributed as dist

import sglang_compat as sc
from sglang_compat._releases.capture_hooks import FIRST_WITH_A_HOOK
from tests.models import CPU, distance, saved, token_ids
from tests.ranks import ON_A_FEW_RELEASES, on_ranks

pytestmark = [pytest.mark.target, pytest.mark.runs]
IDS = token_ids(1, 5)
HOOKS = [f"set_{method}_layers_to_capture" for method in ("eagle3", "dflash", "dspark")]


def raises(model, ids):
    model.model.no_such_method(ids)


def marks_nothing(model, ids):
    """As Qwen3.5's inherited hook does: these layers look for a flag, not for a list."""
    model.capture_aux_hidden_states, model.model.layers_to_capture = True, [i + 1 for i in ids]


@pytest.mark.parametrize("broken", [raises, marks_nothing])
def test_a_broken_hook_gives_way_to_one_that_works(load, monkeypatch, broken):
    from sglang.srt.models.qwen3_moe import Qwen3MoeForCausalLM

    if broken is marks_nothing and not sc.get_release().since("0.5.11"):
        pytest.skip("its layers may still look for the list")
    path = saved("Qwen3Moe")
    for hook in HOOKS[1:]:
        monkeypatch.setattr(Qwen3MoeForCausalLM, hook, broken, raising=False)
    with load(path, method="dflash", layers=[1, 4]) as target:
        assert distance(path, [1, 4], target.capture(IDS), IDS) < 1e-4
        with pytest.raises(sc.UnsupportedError, match="cannot serve a dflash draft"):
            _ = target.serving_layers
    monkeypatch.setattr(Qwen3MoeForCausalLM, HOOKS[0], broken)
    with pytest.raises(sc.UnsupportedError, match=f"{HOOKS[0]} (raises Attribute|marks no layer)"):
        load(path)


def test_the_first_releases_with_a_hook_are_right():
    from sglang.srt.models.registry import ModelRegistry

    # A model that imports a GPU library is missing here.
    for name in FIRST_WITH_A_HOOK.keys() & ModelRegistry.get_supported_archs():
        model_class, _ = ModelRegistry.resolve_model_cls([name])
        has_hook = any(hasattr(model_class, hook) for hook in HOOKS)
        assert has_hook == sc.get_release().since(FIRST_WITH_A_HOOK[name]), name


@pytest.mark.parametrize(
    ("method", "fault", "message"),
    [
        ("__init__", lambda layer, config, *_, **__: config.new_key, "needs the key new_key"),
        ("__init__", lambda *_, **__: 1 / 0, "failed to build it, with ZeroDivisionError"),
        ("forward", lambda *_, **__: 1 / 0, "failed to run it, with ZeroDivisionError"),
    ],
)
def test_an_error_inside_the_model_is_explained(load, monkeypatch, method, fault, message):
    from sglang.srt.models.llama import LlamaDecoderLayer

    monkeypatch.setattr(LlamaDecoderLayer, method, fault)
    with pytest.raises(sc.CompatError, match=message):
        load()


@ON_A_FEW_RELEASES
def test_an_error_under_expert_parallelism_names_the_option(tmp_path, monkeypatch):
    from sglang.srt.models.qwen3_moe import Qwen3MoeForCausalLM

    path = saved("Qwen3Moe")
    monkeypatch.setattr(Qwen3MoeForCausalLM, "load_weights", lambda *_: 1 / 0)

    def work(rank):
        with pytest.raises(sc.CompatError, match="may not support ep_size=2"):
            sc.load_target(path, tp_group=dist.group.WORLD, ep_size=2, **CPU)

    on_ranks(2, work, tmp_path)
