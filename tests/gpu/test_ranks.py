"""Targets on NCCL ranks. Where there are too few devices, the ranks share them."""

import faulthandler
import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist

import sglang_compat as sc
from tests.gpu import setup
from tests.gpu.setup import IDS, TOLERANCES, error, model
from tests.models import reference, runner_of

_DEADLINE = 400  # below NCCL's own timeout, so a rank that waits for that fails the test


@pytest.mark.parametrize("world", [2, 4])
def test_pairs_of_ranks_capture_fail_together_and_reload(world, device, tmp_path):
    run_ranks(in_pairs, device, model(), world, tmp_path)


@pytest.mark.usefixtures("cuda")
def test_expert_parallelism_and_dp_attention(device, tmp_path):
    run_ranks(with_split_work, device, model("Qwen3Moe"), 2, tmp_path)


def run_ranks(work, device, path, world, tmp_path):
    arguments = [work.__name__, device, path, str(tmp_path / "store"), str(world)]
    command = [sys.executable, "-m", __name__, *arguments]
    ranks = [subprocess.Popen([*command, str(rank)]) for rank in range(world)]
    try:
        assert [process.wait() for process in ranks] == [0] * world
    finally:
        for process in ranks:
            process.kill()


def join(device, store, world, rank):
    keywords = {"init_method": f"file://{store}", "world_size": world, "rank": rank}
    if device == "cpu":
        os.environ["SGLANG_CPU_OMP_THREADS_BIND"] = "0|1"
        dist.init_process_group("gloo", **keywords)
        return
    if torch.cuda.device_count() < world:
        # NCCL refuses two ranks on one device, unless it takes them for two hosts.
        os.environ.update(NCCL_HOSTID=f"rank-{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    own = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(own)
    dist.init_process_group("nccl", device_id=own, **keywords)


def with_split_work(device, path, world, rank):
    options = {**setup.options(device), "tp_group": dist.group.WORLD}
    for split in ({"ep_size": 2}, {"attn_dp_size": 2}, {"ep_size": 2, "attn_dp_size": 2}):
        with sc.load_target(path, **options, **split) as target:
            assert error(path, target) < TOLERANCES["float16"]
            head = target.head_weight()
            assert torch.equal(head, reference(path).lm_head.weight.to(head))


def in_pairs(device, path, world, rank):
    pair = [dist.new_group([first, first + 1]) for first in range(0, world, 2)][rank // 2]
    options = {**setup.options(device), "tp_group": pair}
    failing = world - 1

    def check(target):
        assert error(path, target) < TOLERANCES["float16"]

    def out_of_memory(*_):
        raise torch.OutOfMemoryError("no room")

    with sc.load_target(path, **options) as target:
        check(target)
        embedding = target.embedding_weight()
        assert torch.equal(embedding, reference(path).get_input_embeddings().weight.to(embedding))
        if rank == failing:
            runner_of(target).model.model.layers[1].register_forward_pre_hook(out_of_memory)
        if rank >= failing - 1:
            with pytest.raises(torch.OutOfMemoryError if rank == failing else sc.CompatError):
                target.capture(IDS)
            with pytest.raises(sc.CompatError, match=r"must be reloaded.*no room"):
                target.capture(IDS)
    if rank >= failing - 1:
        with pytest.raises(sc.CompatError, match="does not exist"):
            sc.load_target("/no/such/folder" if rank == failing else path, **options)
    with sc.load_target(path, **options) as target:
        check(target)
    with sc.load_target(path, **{**options, "tp_group": None}) as target:
        check(target)
    total = torch.ones(1, device=device)
    dist.all_reduce(total)
    assert total.item() == world


if __name__ == "__main__":
    faulthandler.dump_traceback_later(_DEADLINE, exit=True)
    work_name, kind, model_path, store_file, *numbers = sys.argv[1:]
    join(kind, store_file, *map(int, numbers))
    globals()[work_name](kind, model_path, *map(int, numbers))
    dist.destroy_process_group()
