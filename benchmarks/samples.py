"""What it costs to open a folder of 100,000 samples. It needs torch, and no SGLang."""

from __future__ import annotations

import tempfile
import time
from pathlib import Path

import psutil
import torch

import sglang_compat as sc
from sglang_compat._capture.sample import to_buffers

TOKENS, HIDDEN = 2048, 4096  # 64 MiB of states, as for Qwen3-8B


def fill(folder: Path, count: int) -> int:
    """The files are sparse: only their headers take up space. Returns the size of one."""
    tensors = {
        "aux": torch.zeros(1, TOKENS, 3 * HIDDEN, dtype=torch.bfloat16),
        "last_hidden": torch.zeros(1, TOKENS, HIDDEN, dtype=torch.bfloat16),
        "input_ids": torch.zeros(1, TOKENS, dtype=torch.int64),
        "loss_mask": torch.zeros(1, TOKENS, dtype=torch.int64),
    }
    features = {name: name for name in tensors}
    metadata = {"model": "m", "method": "eagle3", "layers": [1, 17, 32], "features": features}
    parts = to_buffers(sc.Sample("sample", None, 1, tensors, metadata))
    size = sum(part.nbytes for part in parts)
    for number in range(count):
        with (folder / f"{number:09}.safetensors").open("wb") as file:
            file.write(parts[0])
            file.truncate(size)
    return size


def main() -> None:
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            size = fill(Path(folder), count)
            start = time.perf_counter()
            for path in Path(folder).iterdir():
                with path.open("rb") as file:
                    file.read(8)
            bare = time.perf_counter() - start
            read, start = psutil.Process().io_counters().read_chars, time.perf_counter()
            assert len(sc.SampleDataset(folder)) == count
            seconds = time.perf_counter() - start
            read = psutil.Process().io_counters().read_chars - read
            print(
                f"{count:,} samples: {seconds:.1f} s, {seconds / bare:.1f} times the time to open "
                f"each file. Read {read / count:,.0f} of each file's {size:,} bytes."
            )


if __name__ == "__main__":
    main()
