"""The CUDA path. Run with a full install of SGLang: pytest -m gpu tests/real"""

import subprocess
import sys

import pytest
import torch

import sglang_compat as sc
from tests.models import distance, saved, token_ids

pytestmark = [pytest.mark.target, pytest.mark.gpu]
SHAPE = {"hidden_size": 256, "head_dim": 64}  # GPU attention kernels take no smaller heads
# Half precision is all that the kernels take. A wrong layer is off by more than 1.
TOLERANCE = 0.2


def check(target, device):
    ids, mask = token_ids(3, 24), torch.arange(24) < torch.tensor([[24], [9], [1]])
    for where in ("cpu", device):
        out = target.capture(ids.to(where), mask, logits=True)
        target.capture(token_ids(3, 24, seed=1))
        assert {tensor.device for tensor in out} == {torch.device(device)}
        assert distance(saved(**SHAPE), target.layers, out, ids, mask) < TOLERANCE


@pytest.mark.parametrize("graphs", [False, True])
def test_on_the_trainers_current_device(graphs):
    index = torch.cuda.device_count() - 1
    options = {"dtype": "float16", "max_total_tokens": 4096, "enable_piecewise_cuda_graph": graphs}
    with torch.cuda.device(index):
        threads, state = torch.get_num_threads(), torch.cuda.get_rng_state()
        with sc.load_target(saved(**SHAPE), layers=[4, 1], **options) as target:
            check(target, f"cuda:{index}")
        assert (torch.cuda.current_device(), torch.get_num_threads()) == (index, threads)
        assert torch.equal(torch.cuda.get_rng_state(), state)


def test_nccl_under_torchrun():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    subprocess.run([*launcher, "--nproc-per-node=2", "-m", __name__], check=True, timeout=600)


if __name__ == "__main__":
    import os

    import torch.distributed as dist

    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    for group in (dist.group.WORLD, None):
        with sc.load_target(
            saved(**SHAPE), tp_group=group, dtype="float16", max_total_tokens=4096
        ) as target:
            check(target, device)
    dist.barrier()
    dist.destroy_process_group()
