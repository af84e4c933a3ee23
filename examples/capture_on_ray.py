"""Capture a JSON Lines file, or a folder of them, on a Ray cluster, with one server for each GPU.

    python examples/capture_on_ray.py MODEL DATA FOLDER GPUS

Every node must see DATA and FOLDER at the same path. To resume, run the same command.
"""

from __future__ import annotations

import hashlib
import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import ray.data
from transformers import AutoTokenizer

import sglang_compat as sc

# They change the states, and a sample's metadata does not show them.
OPTIONS_IN_A_NAME = ("dtype", "quantization", "kv_cache_dtype", "json_model_override_args")


class Capturer:
    def __init__(self, model: str, folder: str, options: dict[str, Any]) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.server = sc.launch_target(model, sink=folder, **options)
        self.unchecked = next(Path(folder).glob("*.safetensors"), None)  # from an earlier run

    def require_same_model(self, stored: Path) -> None:
        with tempfile.TemporaryDirectory() as folder:
            self.server.store(["new"], [[0]], folder=folder)
            new = sc.read_sample(Path(folder, "new.safetensors")).metadata
        old = sc.read_sample(stored).metadata
        for name in ("weights", "method", "layers"):
            if old[name] != new[name]:
                raise ValueError(f"{stored} has other {name}: {old[name]}. Give another FOLDER.")

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[str]]:
        if self.unchecked is not None:
            self.require_same_model(self.unchecked)
            self.unchecked = None
        rows, lines, problems = {}, {}, []
        for name, line in zip(batch["name"], batch["line"], strict=True):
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


def lines_of(settings: str, data: str, file: dict[str, Any]) -> list[dict[str, Any]]:
    """A name says what made the sample, so a batch that Ray repeats is stored once."""
    # Ray's `read_text` would also split at Unicode's line separators, which JSON text may hold.
    lines = filter(bytes.strip, file["bytes"].splitlines())
    source = os.path.relpath(file["path"], data)
    return [
        {"name": digest([settings, source, number, line.hex()]), "line": line}
        for number, line in enumerate(lines)
    ]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def capture(
    model: str, data: str, folder: str, servers: int, gpus_each: int = 1, **options: Any
) -> list[str]:
    """Returns what was not stored, and why. `options` are those of `launch_target`."""
    data, tokenizer = os.path.abspath(data), AutoTokenizer.from_pretrained(model)
    in_a_name = [options.get(name) for name in OPTIONS_IN_A_NAME]
    settings = digest([tokenizer.get_vocab(), tokenizer.chat_template, in_a_name])
    files = ray.data.read_binary_files(data, include_paths=True)
    lines = files.flat_map(partial(lines_of, settings, data))
    if stored := {path.stem for path in Path(folder).glob("*.safetensors")}:
        names = (row["name"] for row in lines.select_columns(["name"]).iter_rows())
        if stored.difference(names):
            cause = "has samples of other rows, or of another tokenizer or other options"
            raise ValueError(f"{folder} {cause}. Give another FOLDER.")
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
