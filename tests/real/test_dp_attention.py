"""DP attention on gloo ranks. Each rank passes the same batch, and gets the whole result."""

import pytest
import torch
import torch.distributed as dist

import sglang_compat as sc
from tests import emulation, models
from tests.models import CPU, distance, runner_of, saved, token_ids
from tests.ranks import on_ranks

pytestmark = [pytest.mark.target, pytest.mark.runs]
OPTIONS = {**CPU, "max_total_tokens": 32, "layers": [0, 1, 2]}
DEPTH = {"num_hidden_layers": 3}  # each layer copies rows in Triton's interpreter, which is slow
CHOSEN = torch.tensor([249, 3, 130, 3, 64])


@pytest.fixture(autouse=True)
def _on_a_cpu(monkeypatch):
    emulation.dp_attention(monkeypatch)


def batch(*lengths):
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    return token_ids(*mask.shape), mask


def check(path, target, *lengths):
    ids, mask = batch(*lengths)
    assert distance(path, target.layers, target.capture(ids, mask, logits=True), ids, mask) < 1e-4


def check_head(path, target):
    ids, mask = batch(5, 2)
    out = target.capture(ids, mask, vocabulary=CHOSEN)
    assert distance(path, target.layers, out, ids, mask, CHOSEN) < 1e-4
    reference = models.reference(path)
    assert torch.equal(target.head_weight(), reference.lm_head.weight)
    assert torch.equal(target.embedding_weight(), reference.get_input_embeddings().weight)


def test_two_groups_that_are_not_the_first_ranks_of_the_world(tmp_path):
    path = saved("Qwen3Moe", **DEPTH)

    def work(rank):
        group = dist.new_group([1, 2])
        if rank == 0:
            return
        with sc.load_target(path, tp_group=group, attn_dp_size=2, **OPTIONS) as target:
            tokens = []
            runner_of(target).model.model.layers[0].self_attn.register_forward_hook(
                lambda _, args, output: tokens.append(len(output))
            )
            check(path, target, 9)  # fewer rows than groups
            assert tokens == [[9], [1]][rank - 1]
            tokens.clear()
            check(path, target, 30, 20, 15, 0)  # one pass for a group, and two for the other
            assert tokens == [[30, 1], [20, 15]][rank - 1]
            check(path, target, 3, 7, 2, 7, 1)
            check_head(path, target)
        options = {"enable_dp_attention": True, "dp_size": 2, "enable_dp_lm_head": True}
        with sc.load_target(
            path, tp_group=group, max_running_requests=1, **options, **OPTIONS
        ) as target:
            check(path, target, 3, 7, 2)
            check_head(path, target)

    on_ranks(3, work, tmp_path)


@pytest.mark.on("0.5.9", "0.5.14", "0.5.19", "newest")
def test_two_groups_of_two_ranks(tmp_path):
    paths = {
        True: saved("Qwen3Moe", vocab_size=256, **DEPTH),
        False: saved("Qwen3", tie_word_embeddings=True, **DEPTH),
    }

    def work(rank):
        for own_head, path in paths.items():
            options = {"attn_dp_size": 2, "enable_dp_lm_head": own_head, **OPTIONS}
            with sc.load_target(path, tp_group=dist.group.WORLD, **options) as target:
                check(path, target, 9)
                check(path, target, 30, 19, 15)
                check_head(path, target)

    on_ranks(4, work, tmp_path, span=4)


def test_a_model_that_ignores_dp_attention_is_refused(tmp_path):
    path = saved("Qwen2")

    def work(rank):
        with pytest.raises(sc.UnsupportedError, match="no DP attention for it"):
            sc.load_target(path, tp_group=dist.group.WORLD, attn_dp_size=2, **OPTIONS)

    on_ranks(2, work, tmp_path)


def test_a_group_that_gets_the_rows_of_another_is_found_at_load(tmp_path, monkeypatch):
    from sglang.srt.models.qwen3_moe import Qwen3MoeSparseMoeBlock

    path = saved("Qwen3Moe", **DEPTH)

    def swapped(block, states, *args, forward=Qwen3MoeSparseMoeBlock.forward, **kwargs):
        return forward(block, states.roll(len(states) // 2, 0), *args, **kwargs)

    def work(rank):
        monkeypatch.setattr(Qwen3MoeSparseMoeBlock, "forward", swapped)
        with pytest.raises(sc.UnsupportedError, match="what the other attention groups run"):
            sc.load_target(path, tp_group=dist.group.WORLD, attn_dp_size=2, **OPTIONS)

    on_ranks(2, work, tmp_path)
