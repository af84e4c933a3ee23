"""Expert parallelism and DP attention, on gloo ranks."""

import pytest
import torch
import torch.distributed as dist

import sglang_compat as sc
from tests import emulation
from tests.families import kernels
from tests.families.cases import case
from tests.families.checkpoints import USUAL
from tests.families.pictures import ROWS, batch_of, distance_with_images
from tests.models import distance, runner_of, token_ids
from tests.ranks import on_ranks

IDS, MASK = token_ids(3, 7), torch.arange(7) < torch.tensor([[7], [2], [4]])
LAYERS = [0, 2, 3]


def local_experts(target):
    modules = runner_of(target).model.modules()
    return {len(module.w2_weight) for module in modules if hasattr(module, "w2_weight")}


@pytest.mark.parametrize(
    ("family", "split", "experts"),
    [
        case("Qwen3-MoE", "EP", "ep", 2, on=USUAL),
        case("Qwen3-MoE", "DP", "dp", 4),
        # On 0.5.14, the two together need NCCL.
        case("Qwen3-MoE", "EP with DP", "ep dp", 2, on=["newest"]),
        case("GLM-4 MoE", "EP", "ep", 4, on=USUAL),
        case("DeepSeek-V3", "EP with DP", "ep dp", 4, on=["newest"]),
        case("Qwen3.5-MoE", "DP", "dp", 4, on=USUAL),
    ],
    indirect=["family"],
)
def test_two_ranks(family, split, experts, tmp_path, monkeypatch):
    path, options = family
    if "ep" in split:
        kernels.fused_experts(monkeypatch)
        options["ep_size"] = 2
    if "dp" in split:
        emulation.dp_attention(monkeypatch)
        options["attn_dp_size"] = 2

    def work(rank):
        with sc.load_target(path, tp_group=dist.group.WORLD, layers=LAYERS, **options) as target:
            assert local_experts(target) == {experts}
            for rows in (slice(3), slice(1, 2)):
                out = target.capture(IDS[rows], MASK[rows], logits=True)
                assert distance(path, LAYERS, out, IDS[rows], MASK[rows]) < 1e-4

    on_ranks(2, work, tmp_path)


@pytest.mark.parametrize(
    ("family", "groups"),
    [
        case("Qwen3-VL", "images with TP", 1, on=USUAL),
        case("Qwen3-VL", "images with DP", 2, on=USUAL),
    ],
    indirect=["family"],
)
def test_images_on_two_ranks(family, groups, tmp_path, monkeypatch):
    path, options = family
    emulation.dp_attention(monkeypatch)
    options.update(attn_dp_size=groups, layers=LAYERS)

    def work(rank):
        with sc.load_target(path, tp_group=dist.group.WORLD, **options) as target:
            with pytest.raises(sc.CompatError, match="different batches"):
                target.capture(**batch_of(path, ROWS, scale=1 + rank))
            for rows in (ROWS, ROWS[:2]):  # in the second, only one group has images
                out = target.capture(**batch_of(path, rows), logits=True)
                assert distance_with_images(path, LAYERS, out, rows) < 1e-4

    on_ranks(2, work, tmp_path)
