"""The kernels that SGLang's speculative workers call, in plain torch.

A request's draft is a tree. Node 0 is the last verified token, and each other node is a proposal.
"""

from __future__ import annotations

import torch

_NONE = -1
_FULL_MASK = 0


def build_tree(
    parents_of_groups: torch.Tensor,
    selected: torch.Tensor,
    lengths: torch.Tensor,
    masks: torch.Tensor,
    positions: torch.Tensor,
    indices: torch.Tensor,
    first_child: torch.Tensor,
    next_sibling: torch.Tensor,
    topk: int,
    steps: int,
    size: int,
    mask_mode: int = _FULL_MASK,
) -> None:
    """Links the selected proposals into trees, and gives each node its mask and its position.

    Proposals come in groups of `topk`. The first group continues the root, and each other one the
    proposal that `parents_of_groups` names.
    """
    if mask_mode != _FULL_MASK:
        raise NotImplementedError(f"The stand-in writes only full masks, and got mode {mask_mode}")
    indices.copy_(torch.arange(indices.numel()).view_as(indices))
    first_child.fill_(_NONE)
    next_sibling.fill_(_NONE)
    start = 0
    for request, length in enumerate(lengths.tolist()):
        node_of = {proposal: at + 1 for at, proposal in enumerate(selected[request].tolist())}
        mask = masks[start : start + size * (length + size)].view(size, -1)
        start += mask.numel()
        mask[:, :length] = True
        sees = mask[:, length:].copy_(torch.eye(size))
        last_child: dict[int, int] = {}
        for proposal, node in node_of.items():
            group = proposal // topk
            parent = node_of[int(parents_of_groups[request, group])] if group else 0
            sees[node] |= sees[parent]
            if parent in last_child:
                next_sibling[request, last_child[parent]] = node
            else:
                first_child[request, parent] = node
            last_child[parent] = node
        positions.view(-1, size)[request] = length + sees.sum(dim=1) - 1


def verify_tree(
    tokens: torch.Tensor,
    paths: torch.Tensor,
    counts: torch.Tensor,
    proposed: torch.Tensor,
    indices: torch.Tensor,
    first_child: torch.Tensor,
    next_sibling: torch.Tensor,
    wanted: torch.Tensor,
) -> None:
    """Walks down each tree for as long as a child holds the token that the target wants next."""
    for request in range(len(proposed)):
        node = 0
        for depth in range(paths.shape[1]):
            index = indices[request, node]
            paths[request, depth] = index
            tokens[index] = wanted.flatten()[index]
            counts[request] = depth
            node = int(first_child[request, node])
            while node != _NONE and proposed[request, node] != tokens[index]:
                node = int(next_sibling[request, node])
            if node == _NONE:
                break


def extend_attention(
    q_extend: torch.Tensor,
    k_extend: torch.Tensor,
    v_extend: torch.Tensor,
    o_extend: torch.Tensor,
    k_buffer: torch.Tensor,
    v_buffer: torch.Tensor,
    qo_indptr: torch.Tensor,
    kv_indptr: torch.Tensor,
    kv_indices: torch.Tensor,
    custom_mask: torch.Tensor | None,
    is_causal: bool,
    mask_indptr: torch.Tensor | None,
    sm_scale: float | None,
    sliding_window_size: int,
) -> None:
    """New tokens attend to their request's cached tokens, and to each other."""
    for request in range(len(qo_indptr) - 1):
        new = slice(qo_indptr[request], qo_indptr[request + 1])
        slots = kv_indices[kv_indptr[request] : kv_indptr[request + 1]]
        keys = torch.cat([_cached(k_buffer, slots), k_extend[new]])
        values = torch.cat([_cached(v_buffer, slots), v_extend[new]])
        columns = torch.arange(len(keys))
        distance = columns[len(slots) :, None] - columns
        visible = torch.ones_like(distance, dtype=torch.bool)
        if custom_mask is not None and mask_indptr is not None:
            mask = custom_mask[mask_indptr[request] :][: visible.numel()].view_as(visible)
            visible[:, len(slots) :] = mask[:, len(slots) :]
        elif is_causal:
            visible = distance >= 0
        if sliding_window_size > 0:
            visible &= distance <= sliding_window_size
        o_extend[new] = _attend(q_extend[new], keys, values, visible, sm_scale)


def decode_attention(
    q: torch.Tensor,
    k_buffer: torch.Tensor,
    v_buffer: torch.Tensor,
    o: torch.Tensor,
    kv_indptr: torch.Tensor,
    kv_indices: torch.Tensor,
    sm_scale: float,
) -> None:
    """Each request's one token attends to its cached tokens, of which it is the last."""
    for request in range(len(q)):
        slots = kv_indices[kv_indptr[request] : kv_indptr[request + 1]]
        keys, values = _cached(k_buffer, slots), _cached(v_buffer, slots)
        o[request] = _attend(q[request, None], keys, values, None, sm_scale)[0]


def _cached(buffer: torch.Tensor, slots: torch.Tensor) -> torch.Tensor:
    return buffer.flatten(end_dim=-3)[slots]  # some releases keep a dimension for pages


def _attend(
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    visible: torch.Tensor | None,
    scale: float | None,
) -> torch.Tensor:
    """Each tensor has the shape (tokens, heads, width)."""
    by_head = (tensor.transpose(0, 1)[None].float() for tensor in (queries, keys, values))
    attended = torch.nn.functional.scaled_dot_product_attention(
        *by_head, attn_mask=visible, scale=scale, enable_gqa=True
    )
    return attended[0].transpose(0, 1)
