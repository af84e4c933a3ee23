"""The CUDA kernels for which SGLang has no Triton or native code of its own, in plain torch."""

from __future__ import annotations

import torch


def moe_align_block_size(
    topk_ids: torch.Tensor,
    buckets: int,
    block_size: int,
    sorted_ids: torch.Tensor,
    expert_ids: torch.Tensor,
    padded_count: torch.Tensor,
    scratch: torch.Tensor,
    pad_sorted_ids: bool = False,
    ignore_invalid_expert: bool = False,
) -> None:
    """Groups the positions in `topk_ids` by expert, and pads each group to whole blocks.

    The first bucket is for expert -1, which stands for the experts of other ranks.
    """
    chosen = topk_ids.flatten()
    sorted_ids.fill_(chosen.numel())
    block = 0
    for expert in range(0 if ignore_invalid_expert else -1, buckets - 1):
        positions = (chosen == expert).nonzero().flatten()
        blocks = -(-len(positions) // block_size)
        sorted_ids[block * block_size :][: len(positions)] = positions
        expert_ids[block : block + blocks] = expert
        block += blocks
    padded_count.fill_(block * block_size)


def moe_sum_reduce(by_expert: torch.Tensor, out: torch.Tensor, scale: float) -> None:
    out.copy_(by_expert.float().sum(dim=1) * scale)


def silu_and_mul(gate_and_up: torch.Tensor, out: torch.Tensor, **unread_rows: object) -> None:
    """The kernel skips the rows that nothing reads afterwards. This computes them all."""
    gate, up = gate_and_up.float().chunk(2, dim=-1)
    out.copy_(torch.nn.functional.silu(gate) * up)


def weak_ref_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """Another tensor on the same memory. Unlike the kernel's, it keeps that memory alive."""
    return tensor.detach()
