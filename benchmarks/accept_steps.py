"""The steps of accept_length.py that run on a release: `train FOLDER` and `serve FOLDER`."""

from __future__ import annotations

import gc
import importlib
import json
import multiprocessing
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download

import sglang_compat as sc
from examples import train_draft as example

LAYERS = [7, 15, 23]  # the quarters of the target's 30 layers
TRAINING_STEPS = 500
TRAINED_TOKENS, SERVED_TOKENS = 48, 32  # in each answer


def train(folder: Path) -> None:
    """As the example does, with layers of the trainer's own choice."""
    chats = [json.dumps({"messages": chat}) for chat in example.chats(example.TOPICS)]
    data, samples = folder / "questions.jsonl", folder / "samples"
    data.write_text("\n".join(chats))
    command = [sys.executable, "-m", "sglang_compat", "capture", str(data), "--out", str(samples)]
    command += ["--model", example.MODEL, "--layers", *map(str, LAYERS)]
    command += ["--generate", str(TRAINED_TOKENS)]
    subprocess.run([*command, "--", *example.CAPTURE_FLAGS[example.DEVICE].split()], check=True)
    torch.manual_seed(0)
    with sc.load_target(example.MODEL, layers=LAYERS, **example.OPTIONS) as target:
        example.train(target, sc.SampleDataset(samples), TRAINING_STEPS, folder / "exported")
    save_with_a_plain_config(folder / "exported", folder / "plain")


def save_with_a_plain_config(exported: Path, plain: Path) -> None:
    """The same weights, with the config as Transformers 5 saves it and ids at its top level."""
    shutil.copytree(exported, plain)
    config = json.loads((exported / "config.json").read_text())
    for key in ("eagle_config", "sglang_compat_layers", "rope_theta", "rope_scaling"):
        del config[key]  # draft_config added it
    config["eagle_aux_hidden_state_layer_ids"] = LAYERS
    transformers.LlamaConfig(**config).save_pretrained(plain)


def serve(folder: Path) -> None:
    """Each engine gets a process of its own, so that no repair can reach a stock one."""
    target = snapshot_download(example.MODEL, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(target)
    seen, new = example.chats(example.TOPICS[:2]), example.chats(example.NEW_TOPICS[:2])
    texts = tokenizer.apply_chat_template(seen + new, tokenize=False, add_generation_prompt=True)
    import_once()
    servers = {
        "stock": (False, folder / "plain"),
        "exported": (False, folder / "exported"),
        "library": (True, folder / "plain"),
    }
    results = {}
    for name, (with_library, draft) in servers.items():
        with ProcessPoolExecutor(1) as process:
            replies = process.submit(generate, target, draft, with_library, texts).result()
        results[name] = {
            "seen": accept_length(replies[: len(seen)]),
            "new": accept_length(replies[len(seen) :]),
            "texts": [reply["text"] for reply in replies],
        }
    (folder / f"{sc.get_release().version}.json").write_text(json.dumps(results))


def import_once() -> None:
    """Importing is most of an engine's start, so all later processes are forks of this one."""
    multiprocessing.set_start_method("fork", force=True)
    multiprocessing.set_start_method = lambda method, force=False: None
    for module in ("entrypoints.engine", "models.registry", "layers.attention.triton_backend"):
        importlib.import_module(f"sglang.srt.{module}")
    gc.freeze()


def generate(target: str, draft: Path, with_library: bool, texts: list[str]) -> Any:
    options = {
        **example.OPTIONS,
        "model_path": target,
        "speculative_algorithm": "EAGLE3",
        "speculative_draft_model_path": str(draft),
        "speculative_num_steps": example.DEPTH,
        "speculative_eagle_topk": 1,
        "speculative_num_draft_tokens": example.DEPTH + 1,
        "max_running_requests": len(texts),
        "grammar_backend": "none",
        "sleep_on_idle": True,
    }
    start = sc.engine if with_library else importlib.import_module("sglang").Engine
    engine = start(**options)
    try:
        return engine.generate(texts, {"temperature": 0, "max_new_tokens": SERVED_TOKENS})
    finally:
        engine.shutdown()


def accept_length(replies: list[Any]) -> float:
    """Tokens for each pass of the target, by SGLang's counts. The first token is the prefill's."""
    counts = [reply["meta_info"] for reply in replies]
    tokens: int = sum(count["completion_tokens"] - 1 for count in counts)
    passes: int = sum(count["spec_verify_ct"] for count in counts)
    return tokens / passes


if __name__ == "__main__":
    {"train": train, "serve": serve}[sys.argv[1]](Path(sys.argv[2]))
