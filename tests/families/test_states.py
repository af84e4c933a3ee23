"""Each family against Transformers, in float32."""

import pytest
import torch

import sglang_compat as sc
from matrix.schedule import FAMILY_RELEASES
from sglang_compat._model.families import hooks
from sglang_compat._serving.layer.weights import LoadedWeights
from tests import emulation
from tests.families.cases import case
from tests.families.checkpoints import FAMILIES, with_config
from tests.models import distance, runner_of, token_ids

# Longer than gpt-oss's window, and than a chunk of the gated delta kernels.
LONG = token_ids(2, 70), torch.arange(70) < torch.tensor([[70], [5]])
SHORT = token_ids(2, 11, seed=1), torch.arange(11) >= torch.tensor([[8], [0]])
COMPARED = [name for name in FAMILIES if name != "LongCat-Flash"]
LAYERS = {"eagle3": [0, 1, 2], "dflash": [2, 1, 3], "dspark": [0, 2]}


def test_the_matrix_runs_the_releases_that_the_families_name():
    named = {release for recipe in FAMILIES.values() for release in recipe.releases}
    assert named == {*FAMILY_RELEASES, "newest"}


def check_that_an_update_could_send_the_checkpoint(target):
    """By the model's loader alone, as on a server that started without weights."""
    loaded = LoadedWeights(runner_of(target))
    weights = loaded.checkpoint.weights
    loaded.checkpoint = loaded.checkpoint._replace(weights={})
    assert len(weights) > 10
    ignored = loaded.ask_loader(weights, gather=lambda own: [own])
    # SGLang loads Llama 4 without its vision tower, and drops an untied head of Gemma 3.
    dropped = (
        "vision_",
        "multi_modal_",
        *(["lm_head"] if "gemma3" in target.config.model_type else []),
    )
    assert [name for name in ignored if not name.startswith(dropped)] == []


@pytest.mark.parametrize(
    ("family", "method"),
    [case(name, "text", method) for name in COMPARED for method in LAYERS],
    indirect=["family"],
)
def test_padded_batches_in_a_row(family, method):
    path, options = family
    if method != "eagle3":
        options["max_running_requests"] = 1  # the load checks then take half the time
    with sc.load_target(path, method=method, layers=LAYERS[method], **options) as target:
        if method == "eagle3":  # before the passes, which show that it changes nothing
            check_that_an_update_could_send_the_checkpoint(target)
        for ids, mask in (LONG, SHORT) if method == "eagle3" else (SHORT,):
            out = target.capture(ids, mask, logits=True)
            assert distance(path, LAYERS[method], out, ids, mask) < 1e-4
    assert distance(path, LAYERS[method][::-1], out, ids, mask) > 0.1  # the layers differ clearly


@pytest.mark.parametrize(
    "family", [case("Qwen3.5 (text only)", "text", on=["0.5.21"])], indirect=True
)
def test_a_hook_that_marks_one_layer_early_is_served_with_the_next_ids(family):
    path, options = family
    options.update(method="dflash", layers=[0, 1], max_running_requests=1)
    with pytest.warns(sc.CompatWarning, match=r"\[1, 2\]"):
        target = sc.load_target(path, **options)
    with target:
        assert target.serving_layers == [1, 2]


@pytest.mark.parametrize("family", [case("gpt-oss", "text", on=["newest"])], indirect=True)
def test_gpt_oss_serves_its_last_layer(family, monkeypatch):
    path, options = family
    options.update(max_running_requests=1)
    ids = token_ids(1, 5)
    with sc.load_target(path, layers=[1, 3], **options) as target:
        assert target.config.num_hidden_layers == 4
        serving_ids, trained_on = target.serving_layers, target.capture(ids).aux
    emulation.without_checks(monkeypatch)
    monkeypatch.setattr(hooks, "mark", lambda model, hook, _: getattr(model, hook)(serving_ids))
    with sc.load_target(path, layers=[0, 1], **options) as as_a_server:
        assert torch.allclose(as_a_server.capture(ids).aux, trained_on, atol=1e-5)


@pytest.mark.parametrize("family", [case("LongCat-Flash", "text if unscaled")], indirect=True)
def test_longcat_matches_only_while_its_experts_are_unscaled(family, tmp_path):
    path, options = family
    options.update(layers=[0, 1], max_running_requests=1)
    ids = token_ids(1, 5)
    with sc.load_target(path, **options) as target:
        assert distance(path, [0, 1], target.capture(ids, logits=True), ids) < 1e-4
    scaled = with_config(path, tmp_path, lambda config: config.update(routed_scaling_factor=6.0))
    with pytest.warns(sc.CompatWarning, match="identity experts"):
        target = sc.load_target(scaled, **options)
    with target:
        assert distance(scaled, [0, 1], target.capture(ids), ids) > 0.1
