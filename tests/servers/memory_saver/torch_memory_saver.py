"""Stands in for the GPU library. It frees nothing, and SGLang's own bookkeeping runs."""

from contextlib import nullcontext
from types import SimpleNamespace


def configure_subprocess():
    return nullcontext()


torch_memory_saver = SimpleNamespace(
    region=lambda **options: nullcontext(),
    disable=nullcontext,
    pause=lambda tag: None,
    resume=lambda tag: None,
    enabled=True,
)
