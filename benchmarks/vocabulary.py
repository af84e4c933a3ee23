"""The logits step with `vocabulary=` against the full one, on a CPU in float32."""

from __future__ import annotations

import tempfile
from functools import partial
from typing import Any

import torch
import transformers
from allocation import peak_bytes
from timing import compare

import sglang_compat as sc
from sglang_compat._model.inputs import sequences_of

VOCABULARY, CHOSEN, HIDDEN = 150_000, 32_000, 512
BATCH = (2, 512)
CPU: dict[str, Any] = {"device": "cpu", "attention_backend": "torch_native", "dtype": "float32"}


def save_model(folder: str) -> None:
    """Random weights, and few layers: only the head is measured."""
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=HIDDEN,
        intermediate_size=HIDDEN,
        num_hidden_layers=2,
        num_attention_heads=8,
        tie_word_embeddings=True,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)


def main() -> None:
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    ids = torch.randint(VOCABULARY, BATCH)
    chosen = torch.randperm(VOCABULARY)[:CHOSEN].sort().values
    with tempfile.TemporaryDirectory() as folder:
        save_model(folder)
        target = sc.load_target(folder, layers=[0], **CPU)
    with target:
        model = target._model
        sequences = sequences_of(ids, None, model.limits)
        step = partial(model._logits, target.capture(ids).last_hidden, sequences)
        some, full = partial(step, chosen), partial(step, None)
        print(
            f"{sc.get_release()}, {CHOSEN} of {VOCABULARY} ids, hidden size {HIDDEN}, "
            f"{list(BATCH)} tokens, {torch.get_num_threads()} threads"
        )
        print(f"Largest difference: {(some() - full()[..., chosen]).abs().max():.1e}")
        compare("Time: vocabulary= / full logits", some, full, 7, "at most 0.35")
        ours, theirs = peak_bytes(some) / 1e6, peak_bytes(full) / 1e6
        print(
            f"Peak memory: {ours:.0f} MB / {theirs:.0f} MB, ratio {ours / theirs:.3f}; "
            "goal: at most 0.35"
        )


if __name__ == "__main__":
    main()
