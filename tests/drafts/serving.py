"""Serves a draft on a CPU, and measures its accept length. It needs `draft_standins`."""

import contextlib
import gc
import importlib

import sglang_compat as sc
from tests.servers import setup, start_up

STEPS = 3
BEST = STEPS + 1  # the accept length of a draft that is always right
CPU = {
    **setup.OPTIONS,
    "attention_backend": "triton",  # the speculative workers refuse torch_native
    "disable_cuda_graph": True,
    "max_running_requests": 8,
}
_ALGORITHMS = {
    "EAGLE3": {
        "speculative_num_steps": STEPS,
        "speculative_eagle_topk": 1,
        "speculative_num_draft_tokens": BEST,
    },
    # Up to 0.5.23 SGLang casts the draft's input to bfloat16, whatever its weights are.
    "DFLASH": {"speculative_num_draft_tokens": BEST, "dtype": "bfloat16"},
}


def options(target, draft, algorithm="EAGLE3", **changes):
    """For `sc.engine` and `sc.launch`. `setup.as_flags` makes a command line of them."""
    return {
        **CPU,
        "model_path": str(target),
        "speculative_algorithm": algorithm,
        "speculative_draft_model_path": str(draft),
        **_ALGORITHMS[algorithm],
        **changes,
    }


def import_once():
    """Engines then fork their workers from this process, which has imported all that they need."""
    start_up.fork_workers_of_engines()
    for module in ("entrypoints.engine", "models.registry", "layers.attention.triton_backend"):
        importlib.import_module(f"sglang.srt.{module}")
    gc.freeze()


@contextlib.contextmanager
def engine(options):
    started = sc.engine(**options)
    try:
        yield started
    finally:
        started.shutdown()


def generate(server, prompts, tokens=25):
    """Greedy replies from an engine or a `Server`."""
    greedy = {**setup.GREEDY, "max_new_tokens": tokens}
    return server.generate(input_ids=prompts, sampling_params=greedy)


def accept_length(replies):
    """Tokens for each pass of the target. A reply's first token comes from its prefill."""
    counts = [reply["meta_info"] for reply in replies]
    tokens = sum(count["completion_tokens"] - 1 for count in counts)
    return tokens / sum(count["spec_verify_ct"] for count in counts)
