"""The GPU pack's stand-ins for CUDA kernels, against their definitions."""

import math

import pytest
import torch
import torch_kernels

pytestmark = pytest.mark.on("newest")


@pytest.mark.parametrize("ignore_invalid", [False, True])
@pytest.mark.parametrize("block_size", [1, 4, 16])
@pytest.mark.parametrize("tokens", [1, 7, 50])
def test_alignment_gives_each_choice_one_place_in_a_block_of_its_expert(
    tokens, block_size, ignore_invalid
):
    experts, generator = 5, torch.Generator().manual_seed(tokens)
    topk_ids = torch.randint(-1, experts, (tokens, 2), generator=generator).int()
    chosen = topk_ids.flatten().tolist()
    room = len(chosen) + (experts + 1) * block_size
    places, owners, count = (torch.full((size,), -9).int() for size in (room, room, 1))
    torch_kernels.moe_align_block_size(
        topk_ids, experts + 1, block_size, places, owners, count, None, True, ignore_invalid
    )
    wanted = [(at, expert) for at, expert in enumerate(chosen) if expert >= 0 or not ignore_invalid]
    placed = [
        (at, owners[place // block_size].item())
        for place, at in enumerate(places[: count.item()].tolist())
        if at != len(chosen)
    ]
    assert sorted(placed) == wanted
    used = {expert for _, expert in wanted}
    assert count.item() == block_size * sum(math.ceil(chosen.count(e) / block_size) for e in used)


def test_the_sum_is_over_a_tokens_experts_and_scaled():
    out = torch.empty(2, 2)
    torch_kernels.moe_sum_reduce(torch.arange(12.0).view(2, 3, 2), out, 0.5)
    assert out.tolist() == [[3, 4.5], [12, 13.5]]


def test_the_first_half_gates_the_second():
    out = torch.empty(1, 2)
    torch_kernels.silu_and_mul(torch.tensor([[1.0, -2.0, 3.0, 5.0]]), out)
    assert out[0].tolist() == pytest.approx([3 / (1 + math.exp(-1)), -10 / (1 + math.exp(2))])


def test_a_weak_reference_sees_later_writes():
    tensor = torch.zeros(4, 4)[:, 1]
    reference = torch_kernels.weak_ref_tensor(tensor)
    tensor += 1
    assert reference.tolist() == [1] * 4
