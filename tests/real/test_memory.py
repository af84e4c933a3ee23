"""How much memory a target takes."""

import pytest

import sglang_compat as sc
from benchmarks.allocation import peak_bytes
from sglang_compat._model.preparation import Preparation, free_tokens
from sglang_compat._target.memory import BATCH_TOKENS
from tests import emulation
from tests.models import CPU, distance, runner_of, saved, token_ids

pytestmark = [pytest.mark.target, pytest.mark.runs]
# A real Qwen3 has 8 heads of 128 values. This one's cache is 64 times smaller, and so is a "GB".
GB = 1e9 / 64
QWEN3 = {"num_key_value_heads": 1, "head_dim": 16, "max_position_embeddings": 40960}


def tokens_of(target):
    return free_tokens(runner_of(target))


@pytest.fixture
def on_80_gb(load, monkeypatch):
    """Loads a model with the cache of a Qwen3 of `depth` layers, as if it weighed `weights`.

    Returns the bytes of its cache, and its tokens.
    """
    from sglang.srt.model_executor.model_runner import ModelRunner

    free = [84 * GB]
    emulation.free_memory(monkeypatch, lambda **_: free[0] / 2**30)

    def load_as(depth, weights, **options):
        def load_model(runner, original=ModelRunner.load_model):
            original(runner)
            free[0] -= weights

        monkeypatch.setattr(ModelRunner, "load_model", load_model)
        path = saved("Qwen3", weights=False, num_hidden_layers=depth, **QWEN3)
        options = {"max_total_tokens": None, "dtype": "bfloat16", "load_format": "dummy", **options}
        target = load(path, **options)
        assert runner_of(target).req_to_token_pool.req_to_token.nbytes < 10e6
        return sum(runner_of(target).token_to_kv_pool.get_kv_size_bytes()), tokens_of(target)

    return load_as


def test_a_small_model_takes_one_sequence_of_its_context_length(on_80_gb):
    cache, tokens = on_80_gb(depth=28, weights=1.2 * GB)
    assert tokens == 40960
    assert 4 * GB < cache < 5 * GB


def test_a_32b_model_loads_and_leaves_room_for_activations(on_80_gb):
    cache, tokens = on_80_gb(depth=64, weights=65.5 * GB)
    assert BATCH_TOKENS < tokens < 40960
    assert 4 * GB < cache < (84 - 65.5) * GB / 2


def test_stated_tokens_may_take_nearly_all_that_is_free(on_80_gb):
    assert on_80_gb(depth=64, weights=65.5 * GB, max_total_tokens=50000)[1] == 50000


def test_a_stated_fraction_is_an_upper_bound(on_80_gb):
    cache, _ = on_80_gb(depth=28, weights=1.2 * GB, mem_fraction_static=0.05)
    assert cache == pytest.approx((0.05 * 84 - 1.2) * GB, rel=0.01)


def test_a_short_context_still_gets_a_whole_batch():
    with sc.load_target(saved(), **CPU) as target:
        assert tokens_of(target) == BATCH_TOKENS


def test_the_sliding_window_pool_is_as_large_as_the_other(load, monkeypatch):
    # Only the pools are looked at: this attention needs Triton.
    monkeypatch.setattr(Preparation, "check", lambda *_: (None, None, None))
    path = saved("GptOss", weights=False, sliding_window=8)
    options = {"attention_backend": "triton", "max_running_requests": 8, "max_total_tokens": 8192}
    assert tokens_of(load(path, load_format="dummy", **options)) == 8192


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_logits_peak_near_their_own_size(load, dtype):
    path, ids = saved(vocab_size=40000, num_hidden_layers=2), token_ids(4, 128)
    target = load(path, layers=[0], dtype=dtype)
    results = []
    peak = peak_bytes(lambda: results.append(target.capture(ids, logits=True)))
    assert 1 < peak / results[0].logits.nbytes < 1.2
    assert distance(path, [0], results[0], ids) < (1e-4 if dtype == "float32" else 0.5)


@pytest.mark.on("0.5.14", "newest")
def test_a_hybrid_models_state_pool_is_pools_sized_for_training(load, monkeypatch):
    from sglang.srt.model_executor.model_runner import ModelRunner

    # Only the pools are looked at: its kernels need a GPU.
    monkeypatch.setattr(Preparation, "check", lambda *_: (None, None, None))
    for step in ("init_attention_backends", "init_cuda_graphs"):
        monkeypatch.setattr(ModelRunner, step, lambda runner: setattr(runner, "attn_backend", None))
    options = {"load_format": "dummy", "json_model_override_args": {"full_attention_interval": 4}}
    pool = runner_of(
        load(saved("Qwen3Next", weights=False), **options)
    ).req_to_token_pool.mamba_pool
    assert pool.size == 32
