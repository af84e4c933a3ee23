"""What capture costs a server, with Qwen3-8B's 32 KiB of states a token and little arithmetic."""

from __future__ import annotations

import multiprocessing
import os
import shutil
import socket
import statistics
import tempfile
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import torch
from launch import OPTIONS
from timing import samples
from transformers import LlamaConfig, LlamaForCausalLM

import sglang_compat as sc

ONE_TOKEN = {"temperature": 0, "max_new_tokens": 1}
THREADS, ROWS, LENGTH, HIDDEN, VOCABULARY = 4, 16, 256, 2048, 256
TOKENS = THREADS * ROWS * LENGTH
ROUNDS = int(os.environ.get("ROUNDS", "7"))
SAMPLE = bytes(range(256)) * (LENGTH * 4 * HIDDEN * 4 // 256)


def save_thin_model(folder: Path) -> None:
    config = LlamaConfig.from_dict(
        {
            "vocab_size": VOCABULARY,
            "hidden_size": HIDDEN,
            "intermediate_size": 8,
            "num_hidden_layers": 4,
            "num_attention_heads": 1,
            "head_dim": 64,
        }
    )
    LlamaForCausalLM(config).save_pretrained(folder)


def from_threads(call: Callable[[torch.Tensor], object], rows: int = ROWS) -> None:
    """With new prompts each time, so that plain prefill finds nothing in the cache."""
    with ThreadPoolExecutor(THREADS) as threads:
        list(threads.map(call, torch.randint(VOCABULARY, (THREADS, rows, LENGTH))))


def send_samples(peer: socket.socket) -> None:
    while peer.recv(1):
        for _ in range(THREADS * ROWS):
            peer.sendall(SAMPLE)


def through_a_socket() -> Callable[[], None]:
    """From another process, over loopback, into one buffer."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ours = socket.create_connection(listener.getsockname())
        multiprocessing.Process(
            target=send_samples, args=listener.accept()[:1], daemon=True
        ).start()
    buffer = bytearray(len(SAMPLE))

    def move() -> None:
        ours.sendall(b"!")
        for _ in range(THREADS * ROWS):
            ours.recv_into(buffer, 0, socket.MSG_WAITALL)

    return move


def to_files(folder: Path) -> None:
    for _ in range(THREADS * ROWS):
        with (folder / uuid.uuid4().hex).open("wb", buffering=0) as file:
            file.write(SAMPLE)
            os.fsync(file.fileno())


def store(server: sc.CaptureServer, ids: torch.Tensor, folder: Path | None = None) -> None:
    server.store([uuid.uuid4().hex for _ in ids], ids, folder=folder)


def speed(server: sc.CaptureServer, move: Callable[[], None], folder: Path) -> None:
    def prefill(ids: torch.Tensor) -> None:
        server.generate(input_ids=ids, sampling_params=ONE_TOKEN)

    contenders: dict[str, Callable[[], object]] = {
        "prefill": partial(from_threads, prefill),
        "capture": partial(from_threads, server.capture),
        "store": partial(from_threads, partial(store, server)),
        "store with folder=": partial(from_threads, partial(store, server, folder=folder)),
        "socket": move,
        "file": partial(to_files, folder),
    }
    seconds = samples(contenders, ROUNDS)
    for name, times in seconds.items():
        print(f"{name}: {TOKENS / statistics.median(times):,.0f} tokens a second")
    moves = {"capture": ["socket"], "store": ["file"], "store with folder=": ["socket", "file"]}
    for name, raw in moves.items():
        floors = map(sum, zip(*(seconds[part] for part in ("prefill", *raw)), strict=True))
        ratios = [ours / floor for ours, floor in zip(seconds[name], floors, strict=True)]
        low, ratio, high = statistics.quantiles(ratios)
        title = f"{name} / (prefill + {' + '.join(raw)})"
        print(f"{title}: {ratio:.2f} ({low:.2f} to {high:.2f}); goal: 1.1", flush=True)


def scheduler_time(server: sc.CaptureServer) -> None:
    calls: dict[str, Callable[..., object]] = {
        "capture": server.capture,
        "store": partial(store, server),
    }
    for name, call in calls.items():
        (before,) = server.call_workers("seconds")
        from_threads(call)
        (after,) = server.call_workers("seconds")
        cost = 1e6 * (after - before) / TOKENS
        print(f"The scheduler's thread, {name}: {cost:.1f} µs a token; goal: 5", flush=True)


def memory(server: sc.CaptureServer) -> None:
    """The peaks of the server's processes. Shared pages count once in each of two."""

    def peak() -> float:
        files = (Path(f"/proc/{p.pid}/status") for p in psutil.Process().children(recursive=True))
        lines = (line.split() for file in files for line in file.read_text().splitlines())
        return sum(int(line[1]) for line in lines if line[0] == "VmHWM:") / 1024

    usual = peak()
    from_threads(partial(store, server), rows=10 * ROWS)
    print(f"Peak memory: {usual:,.0f} MiB, and {peak():,.0f} MiB after ten times the rows")


def main() -> None:
    move = through_a_socket()
    with tempfile.TemporaryDirectory() as name:
        model, sink = Path(name, "model"), Path(name, "samples")
        save_thin_model(model)
        options = {**OPTIONS, "chunked_prefill_size": 2048, "log_level": "warning"}
        extension = "scheduler_timer:Timer"
        with sc.launch_target(
            model, layers=[0, 1, 2], sink=sink, worker_extension=extension, **options
        ) as server:
            speed(server, move, sink)
            scheduler_time(server)
            shutil.rmtree(sink)
            sink.mkdir()
            memory(server)


if __name__ == "__main__":
    main()
