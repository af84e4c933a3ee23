"""Capture a JSON Lines file, or a folder of them, on a Ray cluster, with one server for each GPU.

    python examples/capture_on_ray.py MODEL DATA FOLDER GPUS

Every node must see DATA and FOLDER at the same path. To resume, run the same command.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
from typing import Any

import ray.data
from transformers import AutoTokenizer

import sglang_compat as sc


class Capturer:
    def __init__(self, model: str, folder: str, options: dict[str, Any]) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.server = sc.launch_target(model, sink=folder, **options)

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[str]]:
        rows, lines, problems = {}, {}, []
        for line in batch["line"]:
            # Named after its content, so that a batch that Ray repeats is stored once.
            name = hashlib.sha256(line).hexdigest()
            try:
                rows[name], lines[name] = sc.tokenize_row(json.loads(line), self.tokenizer), line
            except ValueError as error:
                problems.append(f"{line[:60]!r}: {error}")
        if rows:
            ids, masks = zip(*rows.values(), strict=True)
            try:
                self.server.store(list(rows), ids, extra={"loss_mask": masks}, skip_existing=True)
            except sc.StoreError as error:
                problems += [f"{lines[r.name][:60]!r}: {r.error}" for r in error.results if r.error]
        return {"problem": problems}


def lines_of(file: dict[str, bytes]) -> list[dict[str, bytes]]:
    """Ray's `read_text` would also split at Unicode's line separators, which JSON text may hold."""
    return [{"line": line} for line in file["bytes"].splitlines() if line.strip()]


def capture(
    model: str, data: str, folder: str, servers: int, gpus_each: int = 1, **options: Any
) -> list[str]:
    """Returns what was not stored, and why. `options` are those of `launch_target`."""
    lines = ray.data.read_binary_files(os.path.abspath(data)).flat_map(lines_of)
    problems = lines.repartition(target_num_rows_per_block=64).map_batches(
        Capturer,
        fn_constructor_args=(model, os.path.abspath(folder), options),
        compute=ray.data.ActorPoolStrategy(size=servers),
        batch_size=64,
        num_gpus=gpus_each,
    )
    return [row["problem"] for row in problems.iter_rows()]


if __name__ == "__main__":
    model, data, folder, gpus = sys.argv[1:]
    sys.exit("\n".join(capture(model, data, folder, int(gpus))) or 0)
