"""The memory that models of real sizes take. Their weights are random."""

import pytest
import torch

from tests.gpu.setup import IS_FAKED
from tests.models import saved, token_ids

pytestmark = [
    pytest.mark.usefixtures("cuda"),
    pytest.mark.skipif(IS_FAKED, reason="a faked GPU has no memory to measure"),
]
GB = 1e9
_QWEN3 = {"vocab_size": 151936, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 40960}  # fmt: skip
_SIZES = {
    "0.6B": {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28, "num_attention_heads": 16, "tie_word_embeddings": True},
    "32B": {"hidden_size": 5120, "intermediate_size": 25600, "num_hidden_layers": 64, "num_attention_heads": 64},
}  # fmt: skip


@pytest.fixture
def qwen3(load):
    def load_size(size):
        path = saved("Qwen3", weights=False, **_QWEN3, **_SIZES[size])
        return load(path, load_format="dummy", dtype="bfloat16", layers=None)

    return load_size


def test_a_small_model_takes_little_and_gives_it_back(qwen3, record_property):
    before = torch.cuda.memory_allocated()
    with qwen3("0.6B") as target:
        taken = torch.cuda.memory_allocated() - before
        assert target.capture(token_ids(1, 40960)).aux.isfinite().all()
    record_property("gigabytes", taken / GB)
    assert taken < 7 * GB
    assert torch.cuda.memory_allocated() - before < 0.1 * GB


def test_logits_peak_near_their_own_size(qwen3, record_property):
    target, ids = qwen3("0.6B"), token_ids(4, 1024)
    target.capture(ids, logits=True)
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    result = sum(tensor.nbytes for tensor in target.capture(ids, logits=True))
    ratio = (torch.cuda.max_memory_allocated() - before) / result
    record_property("ratio", ratio)
    assert ratio < 1.2


def test_a_32b_model_loads_on_80_gb(qwen3, record_property):
    torch.cuda.empty_cache()
    free = torch.cuda.mem_get_info()[0]
    if free < 80 * GB:
        pytest.skip("needs 80 GB of free memory")
    surplus = torch.empty(max(0, free - int(84 * GB)), dtype=torch.uint8, device="cuda")
    target = qwen3("32B")
    record_property("tokens", target._model.limits.tokens)
    assert target.capture(token_ids(4, 4096)).aux.isfinite().all()
    del surplus
