"""`capture` against a bare `ModelRunner` pass and against Transformers, on a CPU in float32."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
import transformers
from huggingface_hub import snapshot_download
from timing import compare
from torch.profiler import ProfilerActivity, profile

import sglang_compat as sc

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LENGTHS = (256, 80, 48, 26)  # padded to 256, the batch is 60% padding


def peak_megabytes(call: Callable[[], object]) -> float:
    """The most that tensors made by the call take at one time."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        call()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak / 1e6


def main() -> None:
    torch.set_grad_enabled(False)
    ids = torch.randint(49152, (len(LENGTHS), max(LENGTHS)), generator=torch.manual_seed(0))
    mask = torch.arange(max(LENGTHS)) < torch.tensor(LENGTHS)[:, None]
    path = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    reference = transformers.AutoModelForCausalLM.from_pretrained(path).float().model
    target = sc.load_target(
        path,
        device="cpu",
        attention_backend="torch_native",
        dtype="float32",
        max_total_tokens=2048,
    )
    prefill = target._session._prefill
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
    print("Peak memory:", "; ".join(f"{n} {peak_megabytes(c):.1f} MB" for n, c in calls.items()))
    target.close()


if __name__ == "__main__":
    main()
