"""The capture server's copies to host memory, which on CUDA run beside the next pass."""

import pytest
import torch

from sglang_compat._capture.arena import Arena
from sglang_compat._capture.states import HostStates, Shape, states_of_pass

HIDDEN, CHUNK, CHUNKS = 1024, 512, 8
_KEPT = []  # as in a scheduler: CUDA must not see pinned memory go away


@pytest.mark.parametrize("size", [32 << 20, 4096], ids=["in the arena", "too large for it"])
def test_chunks_arrive_whole_although_their_source_is_overwritten_at_once(device, size):
    shape = Shape(order=[1, 0], hidden=HIDDEN, dtype=torch.bfloat16, last_hidden_scale=2.0)
    arena = Arena(size, is_pinned=device != "cpu")
    _KEPT.append(arena)
    host = HostStates(CHUNK * CHUNKS, ("aux", "last_hidden"), shape, arena)
    wanted = torch.randn(3, CHUNK * CHUNKS, HIDDEN).bfloat16()
    on_device = wanted.to(device)
    reused = torch.empty(3, CHUNK, HIDDEN, dtype=torch.bfloat16, device=device)
    for start in range(0, CHUNK * CHUNKS, CHUNK):
        reused.copy_(on_device[:, start : start + CHUNK])
        states = states_of_pass(list(reused[:2]), reused[2], shape, CHUNK)
        host.add(states, slice(0, CHUNK), start)
        reused.zero_()
    tensors = host.tensors()
    assert torch.equal(tensors["aux"][0], torch.cat([wanted[1], wanted[0]], dim=-1))
    assert torch.equal(tensors["last_hidden"][0], 2 * wanted[2])
    assert device == "cpu" or tensors["aux"].is_pinned()


def test_the_arena_reuses_only_what_nothing_refers_to():
    arena = Arena(4096, is_pinned=False)
    first, second = (arena.empty((100,), torch.float32) for _ in range(2))
    place, view = first.data_ptr(), first[10:]
    del first
    assert arena.empty((100,), torch.float32).data_ptr() > second.data_ptr() > place
    del view
    assert arena.empty((200,), torch.float32).data_ptr() > second.data_ptr()
    assert arena.empty((100,), torch.float32).data_ptr() == place
