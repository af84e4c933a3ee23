"""Targets inside a trainer's world of gloo ranks."""

import os

import pytest
import torch
import torch.distributed as dist

import sglang_compat as sc
from tests import emulation, models
from tests.models import CPU, distance, saved, token_ids
from tests.ranks import on_ranks

pytestmark = [pytest.mark.target, pytest.mark.runs]
OPTIONS = {**CPU, "max_total_tokens": 256}


def summed(rank, group=None):
    total = torch.tensor(rank)
    dist.all_reduce(total, group=group)
    return total.item()


def test_two_replicas_of_two_ranks_each_with_their_own_data(tmp_path):
    paths = [saved(), saved("Qwen3Moe")]

    def work(rank):
        group = [dist.new_group([0, 1]), dist.new_group([2, 3])][rank // 2]
        strided = [dist.new_group([0, 2]), dist.new_group([1, 3])][rank % 2]
        with pytest.raises(sc.CompatError, match="contiguous"):
            sc.load_target(paths[0], tp_group=strided, **OPTIONS)
        ids = token_ids(2, 6 + rank // 2, seed=rank // 2)
        mask = torch.arange(ids.shape[1]) >= torch.tensor([[0], [2]])
        for path in paths:
            groups_before = len(dist.distributed_c10d._world.pg_map)
            with sc.load_target(path, tp_group=group, layers=[4, 0], **OPTIONS) as target:
                for different in (ids + rank % 2 * (1 - 2 * (ids % 2)), ids - 999 * (rank % 2)):
                    with pytest.raises(sc.CompatError, match=r"different batches|vocabulary"):
                        target.capture(different)
                assert (
                    distance(path, [4, 0], target.capture(ids, mask, logits=True), ids, mask) < 1e-4
                )
                whole = models.reference(path).get_input_embeddings().weight
                assert torch.equal(target.embedding_weight(), whole)
                assert (dist.get_world_size(), summed(rank)) == (4, 6)
            assert len(dist.distributed_c10d._world.pg_map) == groups_before
        assert summed(rank, group) == (1, 5)[rank // 2]
        assert summed(rank, dist.new_group([0, 1, 2, 3])) == 6

    on_ranks(4, work, tmp_path)


def test_one_rank_alone_may_load_a_target(tmp_path):
    path = saved()

    def work(rank):
        if rank == 1:
            del os.environ["SGLANG_CPU_OMP_THREADS_BIND"]
            with sc.load_target(path, **OPTIONS) as target:
                ids = token_ids(1, 5)
                assert distance(path, target.layers, target.capture(ids), ids) < 1e-4
        assert summed(rank, dist.new_group([0, 1])) == 1

    on_ranks(2, work, tmp_path)


def test_uneven_free_memory_is_an_error_only_for_those_who_ask(tmp_path, monkeypatch):
    path = saved()

    def work(rank):
        own = (32.0, 16.0)[rank]
        emulation.free_memory(monkeypatch, lambda distributed: 16.0 if distributed else own)
        sc.load_target(path, tp_group=dist.group.WORLD, **OPTIONS).close()
        assert not any("INBALANCE" in name for name in os.environ)
        os.environ["SGL_DISABLE_TP_MEMORY_INBALANCE_CHECK"] = "1"
        sc.load_target(path, tp_group=dist.group.WORLD, **OPTIONS).close()
        for name in [name for name in os.environ if "INBALANCE" in name]:
            del os.environ[name]
        os.environ["SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK"] = "1"
        with pytest.raises((RuntimeError, ValueError), match="unbalanced"):
            sc.load_target(path, tp_group=dist.group.WORLD, **OPTIONS)

    on_ranks(2, work, tmp_path)


def test_a_loader_that_needs_the_whole_world_is_replaced_in_a_part_of_it(tmp_path):
    if "fastsafetensors" not in sc.get_release().choices["load_format"]:
        pytest.skip("this release has no such loader")
    path, ids = saved(), token_ids(1, 5)

    def work(rank):
        group = dist.new_group([1, 2])
        if rank > 0:
            with pytest.warns(sc.CompatWarning, match="needs every rank of the world"):
                target = sc.load_target(
                    path, tp_group=group, load_format="fastsafetensors", **OPTIONS
                )
            assert distance(path, target.layers, target.capture(ids), ids) < 1e-4

    on_ranks(3, work, tmp_path)
