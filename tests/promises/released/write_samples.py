"""Wrote samples/ and samples.json. It ran in a checkout of 0.2.0, with that version's package."""

import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import torch

import sglang_compat as sc
from tests import models
from tests.servers.setup import OPTIONS

IDS = torch.tensor([[5, 17, 99], [0, 3, 42]])
MASK = torch.tensor([[1, 1, 1], [0, 1, 1]])
DTYPES = ("float64", "float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool")  # fmt: skip


def launch(kind, **options):
    sink = str(Path(sys.argv[1], "samples", kind))
    return sc.launch_target("tiny-qwen3", sink=sink, **{**OPTIONS, **options})


def post(server, sample_id, passthrough, **spec):
    rows = [{"name": n, "data": d, "shape": s, "dtype": t} for n, d, s, t in passthrough]
    spec = {"sample_id": sample_id, "passthrough": rows, **spec}
    (reply,) = server.generate(input_ids=IDS[:1].tolist(), spec_capture=[spec])
    assert "error" not in reply["meta_info"]["spec_capture"]


def write():
    tokens = [("input_ids", [5, 17, 99], [1, 3], "int64"), ("loss_mask", [0, 1, 1], [1, 3], "int64")]  # fmt: skip
    with launch("eagle3", layers=[1, 3, 5]) as server:
        server.store(["first", "padded"], IDS, MASK)
        server.store(["a/b 100% é"], IDS[:1], store_id="run/1")
    with launch("dflash", method="dflash", layers=[2, 5], dtype="bfloat16") as server:
        post(server, "run:0", tokens, store_id="run", gen=7, features={"aux": "hidden_states"})
    with launch("dspark", method="dspark", layers=[7, 0], dtype="float16") as server:
        own = [(dtype, [1, 0, 1], [3], dtype) for dtype in DTYPES]
        own += [("attention_mask", [1, 1, 0], [1, 3], "int64"), ("reward", [0.5], [1], "float32")]
        features = {"aux": "hidden_states", "last_hidden": "target_last_hidden_states"}
        post(server, "own tensors", tokens + own, features=features)


def portable(path):
    """Git cannot check out every name on every system."""
    return path.rename(path.with_name(re.sub(r"[: é]", "_", path.name)))


def described(sample):
    def text(tensor):
        digest = hashlib.sha256(tensor.view(torch.uint8).numpy().tobytes()).hexdigest()
        return f"{tensor.dtype} {list(tensor.shape)} {digest[:16]}"

    return {**sample._asdict(), "tensors": {name: text(t) for name, t in sample.tensors.items()}}


if __name__ == "__main__":
    assert sc.Server.store  # later versions have it on CaptureServer
    os.chdir(tempfile.mkdtemp())
    shutil.copytree(models.saved("Qwen3"), "tiny-qwen3")
    write()
    folder = Path(sys.argv[1], "samples")
    paths = [portable(path) for path in sorted(folder.rglob("*.safetensors"))]
    read = {str(path.relative_to(folder)): described(sc.read_sample(path)) for path in paths}
    folder.with_suffix(".json").write_text(json.dumps(read, indent=1, sort_keys=True) + "\n")
