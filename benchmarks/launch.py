"""How long `launch` takes until the server can generate, against SGLang's own launcher."""

from __future__ import annotations

import os
import signal
import socket
import statistics
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from typing import Any

from huggingface_hub import snapshot_download

import sglang_compat as sc

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROUNDS = 3
OPTIONS: dict[str, Any] = {
    "device": "cpu",
    "attention_backend": "torch_native",
    "dtype": "float32",
    "max_total_tokens": 8192,
    "skip_tokenizer_init": True,
    "grammar_backend": "none",
    "sleep_on_idle": True,
}


def model_folder() -> str:
    return str(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


def ours(path: str) -> float:
    start = time.perf_counter()
    with sc.launch(path, **OPTIONS):
        return time.perf_counter() - start


def stock(path: str) -> float:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = sc.translate({**OPTIONS, "model_path": path, "port": port}).argv
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    start = time.perf_counter()
    command = [sys.executable, "-m", "sglang.launch_server", *flags]
    with subprocess.Popen(command, stdout=sys.stderr, start_new_session=True) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), opener.open(f"http://127.0.0.1:{port}/health_generate"):
                    return time.perf_counter() - start
                time.sleep(0.1)
            raise SystemExit("SGLang's launcher failed.")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def main() -> None:
    path = model_folder()
    rounds = []
    for turn in range(ROUNDS):
        contenders = (ours, stock) if turn % 2 else (stock, ours)
        seconds = {contender: contender(path) for contender in contenders}
        rounds.append((seconds[ours], seconds[stock]))
    ratios = [first / second for first, second in rounds]
    first, second = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"launch / SGLang's launcher: {first:.1f} s / {second:.1f} s, ratio "
        f"{statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f}); goal: 1.05"
    )


if __name__ == "__main__":
    main()
