"""Loads a real model with options written for SGLang 0.5.9, on whichever release is installed."""

from __future__ import annotations

import logging
import sys
import warnings
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download

import sglang_compat as sc

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OPTIONS: dict[str, Any] = {
    "dtype": torch.float32,
    "device": "cpu",
    "attention_backend": "torch_native",
    "max_total_tokens": 2048,
    "disable_cuda_graph": True,
    "enable_piecewise_cuda_graph": False,
    "piecewise_cuda_graph_max_tokens": 4096,
    "enable_dp_attention": False,
}


def main() -> int:
    # SGLang reports each GPU library that it misses.
    warnings.simplefilter("ignore", UserWarning)
    logging.disable(logging.WARNING)
    print(f"Options written for SGLang 0.5.9, translated for {sc.get_release()}:")
    changes = sc.translate(OPTIONS, written_for="0.5.9").changes
    applied = [change for change in changes if change.kind != "default_changed"]
    print(*(f"  {change}" for change in applied), sep="\n")
    print(f"  {len(changes) - len(applied)} other default(s) differ; see `sglang-compat diff`.\n")

    path = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(path)
    ids = tokenizer("The capital of France is", return_tensors="pt").input_ids
    with sc.load_target(path, written_for="0.5.9", **OPTIONS) as target:
        out, layers = target.capture(ids, logits=True), target.layers
    with torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_pretrained(path).float()
        expected = model(ids, output_hidden_states=True)

    aux = torch.cat([expected.hidden_states[layer + 1] for layer in layers], dim=-1)
    print(f"\nDistance from Transformers, relative to the largest value (layers {layers}):")
    worst = 0.0
    for name, ours, theirs in zip(
        out._fields, out, (aux, expected.hidden_states[-1], expected.logits), strict=True
    ):
        distance = ((ours - theirs).abs().max() / theirs.abs().max()).item()
        print(f"  {name:12}{list(theirs.shape)!s:16}{distance:.1e}")
        worst = max(worst, distance)
    return 0 if worst < 1e-4 else 1


if __name__ == "__main__":
    sys.exit(main())
