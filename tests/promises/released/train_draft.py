"""Fits a small draft head on a target's hidden states, on any SGLang release from 0.5.4.

    python examples/train_draft.py
    torchrun --nproc-per-node 2 examples/train_draft.py [--tp 2]
    python examples/train_draft.py --server [URL]     (from SGLang 0.5.8)

As in EAGLE3, the head sees the states at one token and the embedding of the next, and learns what
the target predicts after that. Random tokens stand in for a data set.
"""

from __future__ import annotations

import argparse
import os
from contextlib import ExitStack
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

import sglang_compat as sc


def batch(vocabulary: int, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(min(vocabulary, 1000), (8, 24), generator=generator)
    return ids, torch.arange(24) < torch.randint(8, 25, (8, 1), generator=generator)


class ServedTarget:
    """A capture server has no logits, so the embedding and the head come from the checkpoint."""

    def __init__(self, server: sc.Server, model_path: str, device: torch.device) -> None:
        from transformers import AutoModelForCausalLM

        model = AutoModelForCausalLM.from_pretrained(model_path)
        self._embedding = model.get_input_embeddings().weight.detach().to(device)
        self._head = model.get_output_embeddings().weight.detach().to(device)
        self._server, self.layers = server, server.layers

    def embedding_weight(self) -> torch.Tensor:
        return self._embedding

    def capture(self, ids: torch.Tensor, mask: torch.Tensor, *, logits: bool) -> sc.Capture:
        out = self._server.capture(ids, mask)
        aux, last_hidden = out.aux.to(ids.device), out.last_hidden.to(ids.device)
        scores = last_hidden @ self._head.to(last_hidden.dtype).T if logits else None
        return sc.Capture(aux, last_hidden, scores)


def train(target: sc.Target | ServedTarget, steps: int, replica: int) -> None:
    embedding = target.embedding_weight().float()
    vocabulary, hidden = embedding.shape
    width = (len(target.layers) + 1) * hidden
    torch.manual_seed(0)
    layers = nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, vocabulary)
    head = nn.Sequential(*layers).to(embedding.device)
    model = nn.parallel.DistributedDataParallel(head) if dist.is_initialized() else head
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for step in range(steps):
        # The ranks of one replica pass the same batch; each replica has its own.
        ids, mask = (t.to(embedding.device) for t in batch(vocabulary, 100 * replica + step % 4))
        out = target.capture(ids, mask, logits=True)
        assert out.logits is not None
        real = mask[:, 1:]
        parts = out.aux[:, :-1][real].float(), embedding[ids[:, 1:][real]]
        features = torch.cat([nn.functional.rms_norm(part, part.shape[-1:]) for part in parts], -1)
        wanted = out.logits[:, 1:][real].float().softmax(-1)
        loss = nn.functional.kl_div(model(features).log_softmax(-1), wanted, reduction="batchmean")
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if (step % 10 == 0 or step == steps - 1) and os.environ.get("RANK", "0") == "0":
            print(f"step {step:3} loss {loss.item():.4f}", flush=True)


def open_server(url: str, model_path: str, options: dict[str, Any]) -> sc.Server:
    if url:
        return sc.connect(url)
    gpu = torch.cuda.current_device() if torch.cuda.is_available() else 0
    return sc.launch_target(
        model_path,
        base_gpu_id=gpu,
        skip_tokenizer_init=True,
        grammar_backend="none",
        sleep_on_idle=True,
        **options,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--tp", type=int, default=1, help="ranks that share one copy of the target")
    parser.add_argument(
        "--server",
        metavar="URL",
        nargs="?",
        const="",
        help="train against a capture server: a running one, or without URL a new one",
    )
    arguments = parser.parse_args()
    if arguments.server is not None and arguments.tp > 1:
        parser.error("--tp shares a target in this process. Give the server its own --tp-size.")

    options: dict[str, Any] = {
        "device": "cpu",
        "attention_backend": "torch_native",
        "dtype": "float32",
    }
    if torch.cuda.is_available():
        options = {"dtype": "bfloat16"}
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
    else:
        os.environ.setdefault(
            "SGLANG_CPU_OMP_THREADS_BIND", "|".join(map(str, range(arguments.tp)))
        )
    tp_group, replica = None, 0
    if "RANK" in os.environ:
        dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
        tp_group, replica = dist.new_subgroups(arguments.tp)[0], dist.get_rank() // arguments.tp

    options["max_total_tokens"] = 2048
    with ExitStack() as stack:
        target: sc.Target | ServedTarget
        if arguments.server is None:
            target = stack.enter_context(
                sc.load_target(arguments.model, tp_group=tp_group, **options)
            )
        else:
            server = stack.enter_context(open_server(arguments.server, arguments.model, options))
            device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
            target = ServedTarget(server, arguments.model, device)
        train(target, arguments.steps, replica)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
