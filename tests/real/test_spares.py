"""The memory that a capture client uses again."""

import torch

from sglang_compat._capture import spares

SHAPE = (4, 1 << 10)


def test_memory_is_used_again_only_when_no_view_of_it_is_left():
    memory = spares.Spares()
    first = memory.empty(SHAPE, torch.bfloat16).fill_(1)
    address, views = first.data_ptr(), [first[1:], first.view(torch.int16).numpy()]
    del first
    while views:
        assert memory.empty(SHAPE, torch.bfloat16).fill_(2).data_ptr() != address
        views.pop()
    assert address in [t.data_ptr() for t in [memory.empty(SHAPE, torch.bfloat16) for _ in "ab"]]


def test_only_so_much_is_kept(monkeypatch):
    monkeypatch.setattr(spares, "MOST_BYTES", 10_000)
    memory = spares.Spares()
    results = [memory.empty(SHAPE, torch.uint8) for _ in range(5)]
    results.clear()
    assert len(memory._blocks) == 2
