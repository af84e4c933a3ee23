"""`capture` against a bare `ModelRunner` pass and against Transformers, on a CPU in float32."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from allocation import peak_bytes
from huggingface_hub import snapshot_download
from timing import compare

import sglang_compat as sc

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LENGTHS = (256, 80, 48, 26)  # padded to 256, the batch is 60% padding
CPU: dict[str, Any] = {"device": "cpu", "attention_backend": "torch_native"}


def main() -> None:
    torch.set_grad_enabled(False)
    ids = torch.randint(49152, (len(LENGTHS), max(LENGTHS)), generator=torch.manual_seed(0))
    mask = torch.arange(max(LENGTHS)) < torch.tensor(LENGTHS)[:, None]
    path = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    reference = transformers.AutoModelForCausalLM.from_pretrained(path).float().model
    target = sc.load_target(path, dtype="float32", **CPU)
    prefill = target._model._prefill
    runner, rows = prefill.runner, ids.tolist()

    def bare() -> object:
        """SGLang's part alone: build the batch, run it, free the pools."""
        with prefill.scope():
            result = runner.forward(prefill.batch_of(rows))
        runner.req_to_token_pool.clear()
        runner.token_to_kv_pool_allocator.clear()
        return result

    def with_transformers(mask: torch.Tensor | None) -> object:
        return reference(ids, attention_mask=mask, output_hidden_states=True, use_cache=False)

    full, padded = partial(target.capture, ids), partial(target.capture, ids, mask)
    theirs, theirs_padded = partial(with_transformers, None), partial(with_transformers, mask)
    print(
        f"{sc.get_release()}, {MODEL}, {list(ids.shape)} tokens, {torch.get_num_threads()} threads"
    )
    compare("Unpadded: capture / bare pass", full, bare, 121, "at most 1.03")
    compare("Unpadded: capture / Transformers", full, theirs, 11, "none")
    compare("60% padding: capture / bare pass over the pads too", padded, bare, 15, "at most 0.5")
    compare("60% padding: capture / Transformers", padded, theirs_padded, 11, "at most 0.5")
    calls: dict[str, Callable[[], object]] = {
        "capture": full,
        "capture, padded": padded,
        "bare pass": bare,
        "Transformers": theirs,
    }
    print("Peak memory:", "; ".join(f"{n} {peak_bytes(c) / 1e6:.1f} MB" for n, c in calls.items()))
    for dtype in ("float32", "bfloat16"):
        target.close()
        target = sc.load_target(path, dtype=dtype, **CPU)
        with_logits = partial(target.capture, ids, logits=True)
        result = sum(tensor.nbytes for tensor in with_logits() if tensor is not None)
        ratio = peak_bytes(with_logits) / result
        print(f"Logits in {dtype}: peak / result {ratio:.3f}; goal: at most 1.2")
    target.close()


if __name__ == "__main__":
    main()
