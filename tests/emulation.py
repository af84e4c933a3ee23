"""Makes a CPU take the paths that SGLang takes on a GPU, to reproduce the faults on them."""

import sys


def free_memory(monkeypatch, gibibytes):
    """Answers SGLang's probe of free memory with `gibibytes(distributed=...)`."""

    def probe(*_, distributed=False, **__):
        return gibibytes(distributed=distributed)

    for name, module in list(sys.modules.items()):
        if name.startswith("sglang.srt.") and "get_available_gpu_memory" in vars(module):
            monkeypatch.setattr(module, "get_available_gpu_memory", probe)
