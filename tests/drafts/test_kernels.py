"""The stand-ins for the speculative workers' kernels, against their definitions."""

import itertools
import random

import draft_kernels
import pytest
import torch

pytestmark = pytest.mark.on("newest")
LENGTHS = [3, 7, 1]
SHAPES = pytest.mark.parametrize(("topk", "steps", "size"), [(1, 3, 4), (2, 3, 6), (3, 4, 12)])


def random_tree(topk, steps, size, rng):
    """As a worker describes it, and the path from the root to each of its nodes."""
    parents, paths = [-1], {proposal: (proposal,) for proposal in range(topk)}
    newest = list(paths)
    for _ in range(steps - 1):
        continued, newest = rng.sample(newest, topk), []
        for parent in continued:
            group = range(len(parents) * topk, (len(parents) + 1) * topk)
            paths |= {proposal: (*paths[parent], proposal) for proposal in group}
            newest += group
            parents.append(parent)
    chosen = [()]
    while len(chosen) < size:
        chosen.append(
            rng.choice([p for p in paths.values() if p[:-1] in chosen and p not in chosen])
        )
    chosen.sort(key=lambda path: path[-1:])
    return parents, [path[-1] for path in chosen[1:]], chosen


def built(topk, steps, size, rng):
    parents, selected, paths = zip(
        *(random_tree(topk, steps, size, rng) for _ in LENGTHS), strict=True
    )
    masks = torch.rand(sum(size * (length + size) for length in LENGTHS)) < 0.5
    positions, *links = torch.full((4, len(LENGTHS), size), 99)
    described = map(torch.tensor, (parents, selected, LENGTHS))
    draft_kernels.build_tree(*described, masks, positions.flatten(), *links, topk, steps, size)
    return paths, masks, positions, links


@SHAPES
@pytest.mark.parametrize("seed", range(3))
def test_a_node_sees_the_text_and_its_ancestors_and_links_to_its_relatives(topk, steps, size, seed):
    trees, masks, positions, (indices, children, siblings) = built(
        topk, steps, size, random.Random(seed)
    )
    rows = []
    for request, (paths, length) in enumerate(zip(trees, LENGTHS, strict=True)):
        for node, path in enumerate(paths):
            rows += [True] * length + [path[: len(other)] == other for other in paths]
            later = list(enumerate(paths))[node + 1 :]
            child = next((at for at, other in later if other[:-1] == path), -1)
            sibling = next((at for at, other in later if path and other[:-1] == path[:-1]), -1)
            found = [int(part[request, node]) for part in (positions, indices, children, siblings)]
            assert found == [length + len(path), request * size + node, child, sibling]
    assert masks.tolist() == rows


@SHAPES
def test_the_longest_path_that_the_target_would_write_is_accepted(topk, steps, size):
    rng, seen = random.Random(0), set()
    for _ in range(30):
        trees, _, _, links = built(topk, steps, size, rng)
        # Siblings differ, as the results of one top-k do.
        proposed = torch.tensor(
            [[path[-1] % topk if path else 0 for path in paths] for paths in trees]
        )
        wanted = torch.tensor([[rng.randrange(topk + 1) for _ in paths] for paths in trees])
        tokens, counts = torch.full((wanted.numel(),), -1), torch.full((len(trees),), -1)
        accepted = torch.full((len(trees), steps + 1), -1)
        draft_kernels.verify_tree(tokens, accepted, counts, proposed, *links, wanted)
        for request, paths in enumerate(trees):
            routes = [[paths.index(path[:end]) for end in range(len(path) + 1)] for path in paths]
            right = [
                r for r in routes if torch.equal(wanted[request, r[:-1]], proposed[request, r[1:]])
            ]
            best = max(right, key=len)
            flat = [request * size + node for node in best]
            assert accepted[request].tolist() == flat + [-1] * (steps + 1 - len(best))
            assert torch.equal(tokens[flat], wanted[request, best])
            assert counts[request] == len(best) - 1
            seen.add(len(best))
    assert seen >= {1, 2, 3}


def softmax_attention(query, keys, values):
    """One token, with four heads of queries on two of keys."""
    heads = [(0.3 * keys[:, h // 2] @ query[h]).softmax(0) @ values[:, h // 2] for h in range(4)]
    return torch.stack(heads)


@pytest.fixture
def cache():
    """Keys, values, where each request's slots start, and the slots."""
    torch.manual_seed(0)
    starts = torch.tensor([0, *itertools.accumulate(LENGTHS)], dtype=torch.int32)
    return *torch.randn(2, 20, 2, 16), starts, torch.randperm(20)[: sum(LENGTHS)]


@pytest.mark.parametrize("window", [-1, 4])
@pytest.mark.parametrize("kind", ["causal", "both ways", "tree"])
def test_new_tokens_attend_as_defined_and_as_in_sglangs_kernel(cache, kind, window):
    from sglang.kernels.ops.attention.extend_attention import extend_attention_fwd

    k_cache, v_cache, starts, slots = cache
    queries, (keys, values) = torch.randn(9, 4, 16), torch.randn(2, 9, 2, 16)
    among_new = {"causal": torch.ones(3, 3).tril(), "both ways": torch.ones(3, 3), "tree": torch.tensor([[1, 0, 0], [1, 1, 0], [1, 0, 1]])}[kind]  # fmt: skip
    masks = [torch.cat([torch.ones(3, length), among_new], dim=1).bool() for length in LENGTHS]
    expected = []
    for request, (length, mask) in enumerate(zip(LENGTHS, masks, strict=True)):
        own, new = slots[starts[request] :][:length], slice(3 * request, 3 * request + 3)
        k, v = torch.cat([k_cache[own], keys[new]]), torch.cat([v_cache[own], values[new]])
        for row, query in enumerate(queries[new]):
            first = max(0, length + row - window) if window > 0 else 0
            seen = [at for at in range(first, length + 3) if mask[row, at]]
            expected.append(softmax_attention(query, k[seen], v[seen]))
    mask_starts = torch.tensor([0, *itertools.accumulate(mask.numel() for mask in masks)])
    flat = torch.cat([mask.flatten() for mask in masks]) if kind == "tree" else None
    for kernel in (extend_attention_fwd, extend_attention_fwd.__wrapped__):
        out = torch.empty_like(queries)
        tensors = (
            queries,
            keys,
            values,
            out,
            k_cache,
            v_cache,
            torch.arange(0, 10, 3),
            starts,
            slots,
        )
        kernel(*tensors, flat, kind != "both ways", mask_starts, 3, 1.0, 1.0, 0.3, sliding_window_size=window, window_kv_offsets=torch.zeros(3).int())  # fmt: skip
        torch.testing.assert_close(out, torch.stack(expected))


def test_a_decoded_token_attends_to_its_own_slots(cache):
    keys, values, starts, slots = cache
    queries, out = torch.randn(2, 3, 4, 16)
    draft_kernels.decode_attention(queries, keys, values, out, starts, slots, 0.3)
    for query, own, result in zip(queries, slots.split(LENGTHS), out, strict=True):
        torch.testing.assert_close(result, softmax_attention(query, keys[own], values[own]))
