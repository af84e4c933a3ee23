"""An RL trainer's rollout loop, written for SGLang 0.5.15.post1 and run on any release.

    python examples/rollout.py --sglang-model-path HuggingFaceTB/SmolLM2-135M-Instruct \\
        --sglang-dtype float32

After each change of the weights, the server's tokens are compared with those of Transformers.
"""

from __future__ import annotations

import argparse
import socket
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

import torch
import transformers

import sglang_compat as sc

WRITTEN_FOR = "0.5.15.post1"
TIMEOUT = timedelta(minutes=2)
PROMPT, NEW_TOKENS = [5, 17, 99, 3], 12


def from_disk(server: sc.Server, policy: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        policy.save_pretrained(folder)
        server.update_weights_from_disk(folder)


def from_tensors(server: sc.Server, policy: Any) -> None:
    weights = list(policy.named_parameters())
    for start in range(0, len(weights), 32):
        server.update_weights_from_tensor(weights[start : start + 32])


def over_a_group(server: sc.Server, policy: Any) -> None:
    """The trainer is rank 0 of a group that holds every rank of the server."""
    join = sc.symbol("sglang.srt.utils.init_custom_process_group")
    info = server.info()
    device, size = torch.device(info["device"]), 1 + info["tp_size"]
    backend, name = "gloo", "rollout"  # a trainer with GPUs of its own takes "nccl"
    listener = socket.create_server(("127.0.0.1", 0))
    host, port = listener.getsockname()
    store = torch.distributed.TCPStore(
        host, port, size, True, TIMEOUT, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    names, weights = zip(*policy.named_parameters(), strict=True)
    dtypes, shapes = [w.dtype for w in weights], [w.shape for w in weights]
    # Each of these calls returns only when the trainer has done its part.
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(server.init_weights_update_group, host, port, 1, size, name, backend)
        store = torch.distributed.PrefixStore(name, store)
        group = join(
            backend, timeout=TIMEOUT, store=store, world_size=size, rank=0, group_name=name
        )
        call.result()
        call = thread.submit(server.update_weights_from_distributed, names, dtypes, shapes, name)
        for weight in weights:
            group.broadcast(weight.detach().to(device), 0).wait()
        call.result()


UPDATES = {"disk": from_disk, "tensors": from_tensors, "group": over_a_group}


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--updates", nargs="+", choices=UPDATES, default=list(UPDATES))
    sc.add_arguments(parser, prefix="sglang-", written_for=WRITTEN_FOR)
    arguments = parser.parse_args(argv)
    if not arguments.sglang_model_path:
        parser.error("--sglang-model-path is required")
    return arguments


def start(arguments: argparse.Namespace) -> sc.Server:
    return sc.launch(written_for=WRITTEN_FOR, **sc.from_arguments(arguments, prefix="sglang-"))


def rollout(server: sc.Server) -> list[int]:
    sampling = {"temperature": 0, "max_new_tokens": NEW_TOKENS, "ignore_eos": True}
    reply = server.generate(input_ids=PROMPT, sampling_params=sampling, return_logprob=True)
    return [token for _, token, _ in reply["meta_info"]["output_token_logprobs"]]


def expected_tokens(policy: Any) -> list[int]:
    ids = list(PROMPT)
    for _ in range(NEW_TOKENS):
        ids.append(int(policy(torch.tensor([ids])).logits[0, -1].argmax()))
    return ids[len(PROMPT) :]


def train_step(policy: Any) -> None:
    """Noise, in place of a real step: enough to change what the model says."""
    for weight in policy.parameters():
        weight.add_(torch.randn_like(weight) * weight.std() * 0.5)


def train(server: sc.Server, arguments: argparse.Namespace) -> bool:
    """Returns whether the server always said what the policy says."""
    torch.manual_seed(0)
    policy = transformers.AutoModelForCausalLM.from_pretrained(arguments.sglang_model_path).float()
    policy.requires_grad_(False)
    agrees: bool = report("start", server, policy)
    for step, update in enumerate(dict.fromkeys(arguments.updates), start=1):
        train_step(policy)
        server.pause_generation()
        with server.weight_update(version=step):
            UPDATES[update](server, policy)
        server.continue_generation()
        agrees &= report(update, server, policy)
    return agrees


def report(label: str, server: sc.Server, policy: Any) -> bool:
    tokens = rollout(server)
    agrees: bool = tokens == expected_tokens(policy)
    verdict = "as in Transformers" if agrees else "DIFFERENT from Transformers"
    print(f"{label}: version {server.weight_version()}, tokens {tokens}, {verdict}")
    return agrees


def main() -> int:
    arguments = parse(None)
    with start(arguments) as server:
        return 0 if train(server, arguments) else 1


if __name__ == "__main__":
    sys.exit(main())
