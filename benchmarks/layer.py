"""What the layer inside the server costs, against a stock server that runs beside it."""

from __future__ import annotations

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import torch
import transformers
from launch import OPTIONS
from timing import compare

import sglang_compat as sc
from sglang_compat._client.updates.ranks import bucket_of, handles_of

SHAPE = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16}
LAYERS_FOR_A_GIGABYTE = 15
KEY = secrets.token_hex()


@contextmanager
def stock_server(path: str) -> Iterator[sc.Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = sc.translate({**OPTIONS, "model_path": path, "port": port, "admin_api_key": KEY}).argv
    command = [sys.executable, "-m", "sglang.launch_server", *flags]
    with subprocess.Popen(command, stdout=sys.stderr, start_new_session=True) as process:
        try:
            while process.poll() is None:
                with suppress(sc.ServerError):
                    server = sc.connect(f"http://127.0.0.1:{port}", admin_api_key=KEY)
                    server.request("/health_generate")
                    break
                time.sleep(0.5)
            else:
                raise SystemExit("SGLang's launcher failed.")
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def generate(server: sc.Server) -> None:
    sampling = {"temperature": 0, "max_new_tokens": 4, "ignore_eos": True}
    server.request("/generate", {"input_ids": list(range(3, 35)), "sampling_params": sampling})


def update(server: sc.Server, bucket: list[tuple[str, torch.Tensor]]) -> None:
    """SGLang's own routes on both sides, with shared memory, so that little else takes time."""
    server.request("/begin_weight_update")
    server.request(
        "/update_weights_from_tensor", {"serialized_named_tensors": [handles_of(bucket)]}
    )
    server.request("/end_weight_update")


def main() -> None:
    config = transformers.LlamaConfig(
        vocab_size=256, num_hidden_layers=LAYERS_FOR_A_GIGABYTE, **SHAPE
    )
    model = transformers.LlamaForCausalLM(config)
    bucket = bucket_of(list(model.state_dict().items()))
    gigabytes = sum(tensor.nbytes for _, tensor in bucket) / 1e9
    with tempfile.TemporaryDirectory() as path:
        model.save_pretrained(path)
        del model
        with sc.launch(path, admin_api_key=KEY, **OPTIONS) as ours, stock_server(path) as stock:
            compare(
                "Generation with / without the layer",
                partial(generate, ours),
                partial(generate, stock),
                41,
                "at most 1.02",
            )
            title = f"An update of {gigabytes:.2f} GB with / without the layer"
            compare(
                title,
                partial(update, ours, bucket),
                partial(update, stock, bucket),
                31,
                "at most 1.05",
            )


if __name__ == "__main__":
    main()
