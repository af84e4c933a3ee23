"""Targets inside a trainer's world of gloo ranks."""

import multiprocessing
import os
import sys
import traceback
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import sglang_compat as sc
from tests import models
from tests.models import CPU, distance, saved, token_ids

pytestmark = [pytest.mark.target, pytest.mark.runs]
OPTIONS = {**CPU, "max_total_tokens": 256}


def on_ranks(count, work, tmp_path):
    """Forks the ranks, which saves importing SGLang in each."""

    def rank_main(rank):
        try:
            store = dist.FileStore(str(tmp_path / "store"), count)
            dist.init_process_group(
                "gloo", store=store, rank=rank, world_size=count, timeout=timedelta(seconds=90)
            )
            work(rank)
            dist.barrier()
        except BaseException:
            (tmp_path / f"failure-{rank}").write_text(traceback.format_exc())
            os._exit(1)
        os._exit(0)

    ranks = [
        multiprocessing.get_context("fork").Process(target=rank_main, args=(r,))
        for r in range(count)
    ]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(120)
        process.kill()
    assert [path.read_text() for path in tmp_path.glob("failure-*")] == []
    assert [process.exitcode for process in ranks] == [0] * count


def two_threads():
    os.environ["SGLANG_CPU_OMP_THREADS_BIND"] = "0|1"


def summed(rank, group=None):
    total = torch.tensor(rank)
    dist.all_reduce(total, group=group)
    return total.item()


def test_two_replicas_of_two_ranks_each_with_their_own_data(tmp_path):
    paths = [saved(), saved("Qwen3Moe")]

    def work(rank):
        two_threads()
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
            with sc.load_target(path, **OPTIONS) as target:
                ids = token_ids(1, 5)
                assert distance(path, target.layers, target.capture(ids), ids) < 1e-4
        assert summed(rank, dist.new_group([0, 1])) == 1

    on_ranks(2, work, tmp_path)


def test_the_old_variable_really_turns_the_memory_imbalance_check_off(tmp_path):
    path = saved()

    def uneven_memory(rank):
        """The probe of free memory reports the least of all ranks as half of this one's."""
        for module in [m for name, m in sys.modules.items() if name.startswith("sglang.srt.")]:
            if "get_available_gpu_memory" in vars(module):
                module.get_available_gpu_memory = lambda *_, distributed=False, **__: (
                    16.0 if distributed else 32.0
                )

    def work(rank):
        two_threads()
        uneven_memory(rank)
        with pytest.raises((RuntimeError, ValueError), match="unbalanced"):
            sc.load_target(path, tp_group=dist.group.WORLD, **OPTIONS)
        os.environ["SGL_DISABLE_TP_MEMORY_INBALANCE_CHECK"] = "1"
        sc.load_target(path, tp_group=dist.group.WORLD, **OPTIONS).close()

    on_ranks(2, work, tmp_path)
