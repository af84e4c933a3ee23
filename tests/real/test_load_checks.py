"""The passes at load find a model that behaves wrongly, whatever its class is called."""

import itertools
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

import sglang_compat as sc
from sglang_compat._model.adapters.prefill import Prefill
from sglang_compat._model.validation.windows import configured_window
from sglang_compat._target.runner import Builder
from tests import emulation
from tests.models import CPU, DEPTH, damaged, distance, saved, token_ids
from tests.ranks import ON_A_FEW_RELEASES, on_ranks

pytestmark = [pytest.mark.target, pytest.mark.runs]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
IDS = token_ids(2, 12)
LLAMA_4 = {"attention_chunk_size": 8, "intermediate_size_mlp": 64, "interleave_moe_layer_step": 99}


def attention_with(monkeypatch, sees):
    """SGLang's torch attention, where `sees(position, sequence)` gives the mask of a whole pass."""
    from sglang.srt.layers.attention.torch_native_backend import TorchNativeAttnBackend

    def attend(backend, q, k, v, layer, forward_batch, *_, **__):
        lengths = forward_batch.extend_seq_lens.long()
        sequence = torch.arange(len(lengths)).repeat_interleave(lengths)
        heads = (part.reshape(len(q), -1, layer.head_dim).transpose(0, 1) for part in (q, k, v))
        mask = sees(torch.arange(len(q)), sequence)
        output = torch.nn.functional.scaled_dot_product_attention(
            *heads, attn_mask=mask, scale=layer.scaling, enable_gqa=True
        )
        return output.transpose(0, 1).flatten(1)

    monkeypatch.setattr(TorchNativeAttnBackend, "forward_extend", attend)


@pytest.mark.parametrize(
    ("path", "dtype"),
    [
        (None, "float32"),
        (None, "bfloat16"),
        pytest.param(SMOL, "bfloat16", marks=pytest.mark.on("newest")),
    ],
)
@pytest.mark.parametrize(
    ("sees", "message"),
    [
        (lambda _, sequence: sequence[:, None] == sequence, "a later token changes"),
        (lambda position, _: position[:, None] >= position, "other sequences in its batch"),
    ],
)
def test_attention_that_sees_too_much(load, monkeypatch, local, path, dtype, sees, message):
    attention_with(monkeypatch, sees)
    with pytest.raises(sc.UnsupportedError, match=message):
        load(path and local(path), dtype=dtype)


def test_a_batch_of_one_is_right_although_neighbours_would_leak(load, monkeypatch):
    attention_with(monkeypatch, lambda position, _: position[:, None] >= position)
    assert distance(saved(), [1, 3, 4], load(max_running_requests=1).capture(IDS), IDS) < 1e-4


def after_the_final_norm(monkeypatch, change):
    from sglang.srt.models.llama import LlamaModel

    def forward(model, *args, original=LlamaModel.forward, **kwargs):
        last_hidden, aux = original(model, *args, **kwargs)
        return change(last_hidden), aux

    monkeypatch.setattr(LlamaModel, "forward", forward)


def test_a_head_that_does_not_get_the_final_norms_output(load, monkeypatch):
    after_the_final_norm(monkeypatch, lambda states: states / 4)
    with pytest.raises(sc.UnsupportedError, match="does not get the final norm's output"):
        load()
    # Inkling does the same, and says so in its config.
    out = load(saved(logits_mup_width_multiplier=4)).capture(IDS, logits=True)
    assert distance(saved(), [1, 3, 4], out._replace(logits=4 * out.logits), IDS) < 1e-4


def test_state_that_is_carried_between_passes(load, monkeypatch):
    from sglang.srt.models.llama import LlamaMLP

    def forward(mlp, *args, original=LlamaMLP.forward, **kwargs):
        mlp.calls = getattr(mlp, "calls", 0) + 1
        return original(mlp, *args, **kwargs) * mlp.calls

    monkeypatch.setattr(LlamaMLP, "forward", forward)
    with pytest.raises(sc.UnsupportedError, match="from one pass to the next"):
        load()


def test_ranks_that_are_set_up_differently(tmp_path):
    path = saved()
    other = damaged(path, tmp_path, lambda w: w["model.layers.3.mlp.up_proj.weight"].mul_(1.2))

    def work(rank):
        for own, message in (
            ({"model_path": other}, "different values for model.layers.3.mlp.up_proj"),
            ({"layers": [1, 3, 5]}, "differ in layers"),
            ({"dtype": "bfloat16"}, "differ in dtype"),
            ({"max_running_requests": 1}, "differ in sequences"),
        ):
            options = {"model_path": path, **CPU, **(own if rank else {})}
            with pytest.raises(sc.ConflictError, match=message):
                sc.load_target(tp_group=dist.group.WORLD, **options)

    on_ranks(2, work, tmp_path)


def test_ranks_that_compute_different_states(tmp_path, monkeypatch):
    path = saved()

    def work(rank):
        after_the_final_norm(monkeypatch, lambda states: states * (1 + rank / 10))
        with pytest.raises(sc.UnsupportedError, match="have different states"):
            sc.load_target(path, tp_group=dist.group.WORLD, **CPU)

    on_ranks(2, work, tmp_path)


@pytest.mark.parametrize("options", [{"context_length": 2}, {"max_total_tokens": 5}])
def test_the_checks_fit_in_the_smallest_pools(load, options):
    ids = IDS[:, :2]
    assert distance(saved(), [1, 3, 4], load(**options).capture(ids), ids) < 1e-4


@pytest.mark.on("0.5.14", "newest")
def test_llama_4_is_bounded_by_a_chunk_that_the_backend_ignores(load):
    target = load(saved("Llama4", **LLAMA_4), dtype="bfloat16")
    assert target.capture(IDS[:, :8]).aux.isfinite().all()
    with pytest.raises(sc.UnsupportedError, match=r"attention chunk of 8.*fa3"):
        target.capture(IDS)


@pytest.mark.on("0.5.14", "newest")
def test_llama_4_is_refused_if_other_layers_have_no_rope(load):
    override = {"no_rope_layers": [1, 0] * (DEPTH // 2)}
    with pytest.raises(sc.UnsupportedError, match="no_rope_layers for layer 1"):
        load(saved("Llama4", **LLAMA_4), dtype="bfloat16", json_model_override_args=override)


def test_a_model_that_is_meant_to_see_the_future_is_not_made_causal(load):
    emulation.require("0.5.12")
    with pytest.raises(sc.UnsupportedError, match=r"not causal|embedding models"):
        load(saved("Gemma3", weights=False, use_bidirectional_attention=True))


def test_a_window_that_is_off_by_a_token_warns(load, monkeypatch):
    emulation.require("0.5.13")
    monkeypatch.setattr(
        "sglang.srt.models.gemma3_causal.get_attention_sliding_window_size",
        lambda config: config.sliding_window,
    )
    with pytest.warns(sc.CompatWarning, match="attends to 9 tokens .* window is 8"):
        load(saved("Gemma3", sliding_window=8))


@pytest.mark.on("0.5.14", "newest")
def test_a_window_that_the_backend_ignores_bounds_the_length(load, monkeypatch):
    from sglang.srt.layers.attention.torch_native_backend import TorchNativeAttnBackend

    forward_extend = TorchNativeAttnBackend.forward_extend

    def without_a_window(backend, q, k, v, layer, *args, **kwargs):
        with monkeypatch.context() as patch:
            patch.setattr(layer, "sliding_window_size", -1)
            return forward_extend(backend, q, k, v, layer, *args, **kwargs)

    monkeypatch.setattr(TorchNativeAttnBackend, "forward_extend", without_a_window)
    target = load(saved("Gemma3", sliding_window=8))
    assert target.capture(IDS[:, :8]).aux.isfinite().all()
    with pytest.raises(sc.UnsupportedError, match=r"sliding window of 8.*triton"):
        target.capture(IDS)


@pytest.mark.on("0.5.14", "newest")
def test_llama_4_is_not_bounded_if_the_backend_has_the_chunk(load, monkeypatch):
    from sglang.srt.layers.attention.torch_native_backend import TorchNativeAttnBackend

    monkeypatch.setattr(TorchNativeAttnBackend, "attention_chunk_size", 8, raising=False)
    target = load(saved("Llama4", **LLAMA_4), dtype="bfloat16")
    assert target.capture(IDS).aux.isfinite().all()


def scale_the_states(monkeypatch, factor):
    """`factor(prefill, index)` multiplies the layers' states that the pass `index` returns."""
    passes = itertools.count()

    def run(prefill, *args, original=Prefill.run):
        states = original(prefill, *args)
        return states._replace(aux=states.aux * factor(prefill, next(passes)))

    monkeypatch.setattr(Prefill, "run", run)


@ON_A_FEW_RELEASES
@pytest.mark.parametrize(
    ("dtype", "accepted", "refused"), [("float32", 1.005, 1.02), ("bfloat16", 1.05, 1.15)]
)
def test_the_tolerance_between_two_passes(load, monkeypatch, dtype, accepted, refused):
    with monkeypatch.context() as patch:
        scale_the_states(patch, lambda _, index: accepted if index else 1)
        load(dtype=dtype).close()
    scale_the_states(monkeypatch, lambda _, index: refused if index else 1)
    with pytest.raises(sc.UnsupportedError, match="other sequences in its batch"):
        load(dtype=dtype)


@ON_A_FEW_RELEASES
@pytest.mark.parametrize("layer", [2, DEPTH - 1])
def test_a_state_that_is_slightly_wrong(load, monkeypatch, layer):
    scale_the_states(monkeypatch, lambda *_: 1.04)
    with pytest.raises(sc.UnsupportedError, match=f"layer {layer} is not its output"):
        load(layers=[layer])


@ON_A_FEW_RELEASES
def test_ranks_that_differ_in_one_pass_only(tmp_path, monkeypatch):
    path = saved()

    def work(rank):
        for wrong_pass in (0, 1):
            factors = {wrong_pass: 1 + rank / 10}
            with monkeypatch.context() as patch:
                scale_the_states(patch, lambda _, index, factors=factors: factors.get(index, 1))
                with pytest.raises(sc.UnsupportedError, match="have different states"):
                    sc.load_target(path, tp_group=dist.group.WORLD, **CPU)

    on_ranks(2, work, tmp_path)


@ON_A_FEW_RELEASES
def test_prefill_graphs_that_change_or_hide_states(load, monkeypatch):
    """A CPU has no graphs, so an attribute stands in for the runner that replays them."""

    def with_graphs(prefill, runner, *args, original=Prefill.__init__):
        original(prefill, runner, *args)
        runner.graph_stand_in = True
        prefill._graphs = ["graph_stand_in"]

    monkeypatch.setattr(Prefill, "__init__", with_graphs)
    with pytest.raises(sc.UnsupportedError, match="hides the last layer"):
        load(layers=[DEPTH - 1])
    scale_the_states(monkeypatch, lambda prefill, _: 2 if prefill.runner.graph_stand_in else 1)
    with pytest.raises(sc.UnsupportedError, match="prefill graphs change its states"):
        load()


@ON_A_FEW_RELEASES
@pytest.mark.parametrize(
    ("override", "message"),
    [
        ({"architectures": ["LlamaForSequenceClassification"]}, "not a decoder-only"),
        ({"hc_mult": 4}, "several residual streams"),
        ({"use_bidirectional_attention": "all"}, "not causal"),
    ],
)
def test_a_config_that_rules_out_capture(load, override, message):
    with pytest.raises(sc.UnsupportedError, match=message):
        load(saved(weights=False), json_model_override_args=override)


@ON_A_FEW_RELEASES
def test_an_fp8_cache_that_sglang_chose_warns(load, monkeypatch):
    def build(builder, *args, original=Builder.build):
        runner = original(builder, *args)
        runner.kv_cache_dtype = torch.float8_e4m3fn
        return runner

    monkeypatch.setattr(Builder, "build", build)
    with pytest.warns(sc.CompatWarning, match="float8_e4m3fn .*kv_cache_dtype='bfloat16'"):
        load()


@pytest.mark.parametrize(
    ("config", "window"),
    [
        ({}, 8),
        ({"use_sliding_window": False}, None),
        ({"layer_types": ["full_attention"]}, None),
        ({"layer_types": ["full_attention", "sliding_attention"]}, 8),
    ],
)
def test_a_window_counts_only_if_a_layer_uses_it(config, window):
    assert configured_window(SimpleNamespace(sliding_window=8, **config)) == window
