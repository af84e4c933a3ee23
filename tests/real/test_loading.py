"""Loading, refusing and closing."""

import json
import os
import random
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy
import pytest
import torch
import torch.distributed as dist

import sglang_compat as sc
from sglang_compat._model.families import hooks
from sglang_compat._releases import drafts
from tests.models import distance, runner_of, saved, token_ids

pytestmark = [pytest.mark.target, pytest.mark.runs]


def test_closing_frees_everything_and_a_second_target_loads(load):
    target, ids = load(), token_ids(1, 5)
    runner = runner_of(target)
    held = [
        weakref.ref(part)
        for part in (runner.model, next(runner.model.parameters()), runner.token_to_kv_pool)
    ]
    del runner
    with pytest.raises(sc.UnsupportedError, match="Close it first"):
        load()
    assert distance(saved(), target.layers, target.capture(ids), ids) < 1e-4
    target.close()
    target.close()
    assert [reference() for reference in held] == [None] * 3
    assert not dist.is_initialized()
    with pytest.raises(sc.CompatError, match="closed"):
        target.capture(ids)
    path = saved("Qwen3")
    assert distance(path, [2], load(path, layers=[2]).capture(ids), ids) < 1e-4


def test_the_trainers_state_is_as_it_was(load):
    def draws():
        return random.random(), numpy.random.rand(), torch.rand(1).item()

    def seed():
        random.seed(1), numpy.random.seed(1), torch.manual_seed(1)

    path = saved()
    seed()
    expected = draws()
    seed()
    target = load(path)
    target.capture(token_ids(1, 3))
    target.close()
    assert draws() == expected
    assert torch.is_grad_enabled()
    assert torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize("precision", ["highest", "medium"])
def test_the_trainers_precision_and_nccl_variables_are_its_own(load, monkeypatch, precision):
    from sglang.srt.model_executor.model_runner import ModelRunner

    def as_for_glm_4(runner, load_model=ModelRunner.load_model):
        torch.set_float32_matmul_precision("high")
        os.environ["NCCL_ALGO"] = "allreduce:tree"
        load_model(runner)

    monkeypatch.setattr(ModelRunner, "load_model", as_for_glm_4)
    torch.set_float32_matmul_precision(precision)
    try:
        target, in_a_pass = load(), []
        runner_of(target).model.model.norm.register_forward_pre_hook(
            lambda *_: in_a_pass.append(torch.get_float32_matmul_precision())
        )
        target.capture(token_ids(1, 3))
        assert torch.get_float32_matmul_precision() == precision
    finally:
        torch.set_float32_matmul_precision("highest")
    assert in_a_pass == ["highest"]
    assert "NCCL_ALGO" not in os.environ


def test_layers_are_set_before_graphs_are_captured_and_graphs_default_to_off(load, monkeypatch):
    from sglang.srt.model_executor.model_runner import ModelRunner

    name = "init_cuda_graphs" if hasattr(ModelRunner, "init_cuda_graphs") else "init_device_graphs"
    original, seen = getattr(ModelRunner, name), []

    def spy(runner, *args, **kwargs):
        seen.append((list(runner.model.model.layers_to_capture), runner.server_args))
        return original(runner, *args, **kwargs)

    monkeypatch.setattr(ModelRunner, name, spy)
    load(layers=[3, 0])
    ((marked, args),) = seen
    assert marked == [1, 4]
    assert sc.resolved(args, "disable_decode_cuda_graph")
    assert sc.resolved(args, "disable_prefill_cuda_graph")


@pytest.mark.parametrize("ids", [[1, 4], [2, 5], [0, 3], [5, 1]])
def test_deepseek_marks_the_layers_asked_for_whatever_the_first_id(ids):
    deepseek = pytest.importorskip("sglang.srt.models.deepseek_v2", exc_type=ModuleNotFoundError)
    model_class = deepseek.DeepseekV2ForCausalLM
    if not hasattr(model_class, "set_eagle3_layers_to_capture"):
        pytest.skip("this release cannot capture from DeepSeek")
    # Its attention needs a GPU kernel, so the real hook runs on a model without layers.
    model = model_class.__new__(model_class)
    torch.nn.Module.__init__(model)
    model.model, model.pp_group = torch.nn.Module(), SimpleNamespace(is_last_rank=True)
    serving = hooks.mark(model, "set_eagle3_layers_to_capture", ids)
    following = [layer + 1 for layer in sorted(ids)]
    assert model.model.layers_to_capture == following
    for candidate in [serving] if serving else [sorted(ids), following]:
        model.set_eagle3_layers_to_capture(candidate)
        assert (model.model.layers_to_capture == following) == (serving is not None)
        by_the_table = drafts.captured_by(
            candidate, model_class.__name__, "eagle3", sc.get_release()
        )
        assert [layer + 1 for layer in by_the_table] == model.model.layers_to_capture


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"layers": [1, 8]}, sc.CompatError, "from 0 to 7"),
        ({"layers": [-1]}, sc.CompatError, "from 0 to 7"),
        ({"method": "dflash", "num_draft_layers": 6}, sc.CompatError, "do not fit"),
        ({"tp_size": 2}, sc.ConflictError, "tp_group has 1 rank"),
        ({"chunked_prefill_size": 512}, sc.ConflictError, "chunked_prefill_size=-1"),
        ({"disable_radix_cache": False}, sc.ConflictError, "disable_radix_cache=True"),
        ({"ep_size": 2}, sc.ConflictError, "ep_size=2 does not divide the 1 rank"),
        ({"attn_dp_size": 2}, sc.ConflictError, "attn_dp_size=2 does not divide"),
        ({"enable_dp_attention": True, "dp_size": 2}, sc.ConflictError, "does not divide"),
        ({"dp_size": 2}, sc.UnsupportedError, "replicas"),
        ({"moe_a2a_backend": "deepep"}, sc.UnsupportedError, "all-to-all"),
        ({"context_length": 999}, sc.CompatError, "more than this model takes"),
        ({"dist_timeout": 0}, sc.CompatError, "at least 1 second"),
        ({"device": "cuda:99"}, sc.CompatError, "does not exist"),
        ({"lora_paths": ["a"]}, sc.UnsupportedError, "LoRA"),
        ({"model_impl": "transformers"}, sc.UnsupportedError, "falls back to the Transformers"),
    ],
)
def test_refusals_come_before_the_weights(load, options, error, message):
    with pytest.raises(error, match=message):
        load(saved(weights=False), **options)
    assert not dist.is_initialized()


@pytest.mark.parametrize("device", [torch.device("cpu"), "cpu:0"])
def test_a_torch_device_is_taken(load, device):
    assert load(device=device).capture(token_ids(1, 3)).aux.device.type == "cpu"


def test_a_longer_context_is_advised_only_where_the_model_has_it(load):
    target = load(context_length=100)
    with pytest.raises(sc.CompatError, match="context_length of up to 256"):
        target.capture(token_ids(1, 200))
    with pytest.raises(sc.CompatError, match="model itself takes at most 256"):
        target.capture(token_ids(1, 300))


def test_an_architecture_without_a_hook_is_refused(load):
    with pytest.raises(sc.UnsupportedError, match=r"no hook .* OlmoForCausalLM"):
        load(saved("Olmo", weights=False))


def test_a_missing_or_broken_model_is_named_and_the_next_load_works(load, tmp_path):
    for path, message in ((tmp_path / "absent", "does not exist"), (tmp_path, "no config.json")):
        with pytest.raises(sc.CompatError, match=message):
            load(path)
    with pytest.raises(sc.CompatError, match="Cannot load"):
        load(saved(weights=False))
    config = json.loads(Path(saved(), "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config)[:-9])
    with pytest.raises(sc.CompatError, match="Cannot load"):
        load(tmp_path)
    ids = token_ids(1, 3)
    assert distance(saved(), [1, 3, 4], load().capture(ids), ids) < 1e-4


@pytest.mark.parametrize(
    ("part", "place"),
    [
        ("building", "model_executor.model_runner.ModelRunner.__init__"),
        ("groups", "distributed.parallel_state.GroupCoordinator.__init__"),
        ("requests", "managers.schedule_batch.Req.__init__"),
        ("batches", "model_executor.forward_batch_info.ForwardBatch.init_new"),
    ],
)
def test_an_unknown_part_of_sglang_is_named(load, monkeypatch, part, place):
    monkeypatch.setattr(f"sglang.srt.{place}", lambda self, something_new: None)
    with pytest.raises(sc.UnsupportedError) as caught:
        load(saved(weights=False))
    assert [problem.names for problem in caught.value.problems] == [(part,)]
