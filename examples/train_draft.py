"""Trains an EAGLE3 draft for SmolLM2, exports it, serves it, and prints its accept length.

    python examples/train_draft.py

It needs SGLang 0.5.8 or later. Without a GPU, run it as docs/train-a-draft.md shows.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.utils.data import DataLoader, RandomSampler
from transformers.models.llama import modeling_llama as llama

import sglang_compat as sc

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEPTH = 3  # tokens that the draft proposes at a time
QUESTIONS = ("What is {}?", "Why is {} important?", "How can I learn about {}?")
TOPICS = """music history biology chess physics cooking poetry math geology law art farming finance
medicine chemistry dance ecology sailing design grammar astronomy yoga politics film statistics
painting gardening economics robotics theater nutrition philosophy""".split()  # noqa: SIM905
NEW_TOPICS = ["geography", "photography", "psychology"]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ON_CPU = {"attention_backend": "triton", "dtype": "float32", "disable_cuda_graph": True}
OPTIONS: dict[str, Any] = {"device": DEVICE, "max_total_tokens": 4096, "log_level": "error"}
OPTIONS |= ON_CPU if DEVICE == "cpu" else {}
CAPTURE_FLAGS = {
    "cuda": "--max-total-tokens 8192",
    "cpu": "--max-total-tokens 8192 --device cpu --attention-backend torch_native --dtype float32",
}


class Draft(nn.Module):  # type: ignore[misc]
    """One Llama layer that reads a state and the next token. SGLang expects these names."""

    def __init__(self, config: Any, layers: int, vocabulary: Tensor) -> None:
        super().__init__()
        width = config.hidden_size
        self.fc = nn.Linear(layers * width, width, bias=False)
        self.midlayer = llama.LlamaDecoderLayer(config, layer_idx=0)
        self.midlayer.hidden_norm = nn.RMSNorm(width, config.rms_norm_eps)
        for name in ("q_proj", "k_proj", "v_proj"):
            outputs = getattr(self.midlayer.self_attn, name).out_features
            setattr(self.midlayer.self_attn, name, nn.Linear(2 * width, outputs, bias=False))
        self.norm = nn.RMSNorm(width, config.rms_norm_eps)
        self.lm_head = nn.Linear(width, len(vocabulary), bias=False)
        self.rope = llama.LlamaRotaryEmbedding(config)
        self.register_buffer("d2t", vocabulary - torch.arange(len(vocabulary), device=DEVICE))

    def loss(self, aux: Tensor, embedded: Tensor, logits: Tensor, answer: Tensor) -> Tensor:
        """Each row proposes DEPTH tokens. After the first, it reads its own last state."""
        layer, cache, losses = self.midlayer, transformers.DynamicCache(), []
        rows = torch.arange(aux.shape[1] - DEPTH, device=DEVICE)
        states, visible = self.fc(aux[:, rows]), rows[:, None] >= rows
        for step in range(DEPTH):
            ahead = rows + step + 1
            inputs = layer.input_layernorm(embedded[:, ahead]), layer.hidden_norm(states)
            rope, mask = self.rope(states, rows[None] + step), visible[None, None]
            states = states + layer.self_attn(torch.cat(inputs, -1), rope, mask, cache)[0]
            states = states + layer.mlp(layer.post_attention_layernorm(states))
            guessed, wanted = self.lm_head(self.norm(states))[0, answer], logits[0, ahead][answer]
            losses.append(nn.functional.cross_entropy(guessed, wanted.softmax(-1)))
            visible = torch.cat([visible, rows[:, None] == rows], dim=1)
        return torch.stack(losses).mean()


def chats(topics: list[str]) -> list[list[dict[str, str]]]:
    system = {"role": "system", "content": "Be helpful."}
    asked = [question.format(topic) for topic in topics for question in QUESTIONS]
    return [[system, {"role": "user", "content": question}] for question in asked]


def capture(topics: list[str], tokens: int, folder: Path) -> sc.SampleDataset:
    """A draft learns best from what its target writes, so the target answers the questions."""
    data = folder / "questions.jsonl"
    data.write_text("\n".join(json.dumps({"messages": chat}) for chat in chats(topics)))
    command = ["capture", str(data), "--out", str(folder / "samples"), "--model", MODEL]
    flags = ["--generate", str(tokens), "--", *CAPTURE_FLAGS[DEVICE].split()]
    subprocess.run([sys.executable, "-m", "sglang_compat", *command, *flags], check=True)
    return sc.SampleDataset(folder / "samples")


def train(target: sc.Target, samples: sc.SampleDataset, steps: int, folder: Path) -> None:
    items = [samples[index] for index in range(len(samples))]
    # The draft proposes only tokens that it has seen.
    vocabulary = torch.cat([item["input_ids"] for item in items]).unique().to(DEVICE)
    answers = torch.cat([item["aux"][item["loss_mask"] == 1] for item in items])
    scale = answers.to(DEVICE, torch.float32).square().mean(0).sqrt()
    embedding, head = target.embedding_weight().float(), target.head_weight()[vocabulary].float()
    config = transformers.LlamaConfig.from_dict(target.config.to_dict(), attn_implementation="sdpa")
    config.update({"architectures": ["LlamaForCausalLMEagle3"], "num_hidden_layers": 1})
    config.update({"draft_vocab_size": len(vocabulary), "tie_word_embeddings": False})
    draft = Draft(config, len(target.layers), vocabulary).to(DEVICE)
    draft.lm_head.weight.data.copy_(head)
    optimizer = torch.optim.AdamW(draft.parameters(), betas=(0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, steps, cycle_momentum=False)
    order = RandomSampler(samples, num_samples=steps)
    for step, batch in enumerate(DataLoader(samples, sampler=order, collate_fn=samples.collate), 1):
        batch = {name: tensor.to(DEVICE) for name, tensor in batch.items()}
        logits, answer = batch["last_hidden"].float() @ head.T, batch["loss_mask"][0, DEPTH:] == 1
        loss = draft.loss(batch["aux"] / scale, embedding[batch["input_ids"]], logits, answer)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            print(f"step {step} of {steps}: loss {loss.item():.2f}", flush=True)
    draft.fc.weight.data /= scale  # a server passes the states unscaled
    folder.mkdir(parents=True, exist_ok=True)
    save_file(draft.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(target.draft_config(config), indent=2))


def serve(folder: Path, tests: dict[str, list[str]], tokens: int) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    options = {"speculative_algorithm": "EAGLE3", "speculative_draft_model_path": str(folder)}
    chain = {"speculative_num_steps": DEPTH, "speculative_num_draft_tokens": DEPTH + 1}
    with sc.launch(MODEL, speculative_eagle_topk=1, **{**OPTIONS, **options, **chain}) as server:
        for name, topics in tests.items():
            texts = tokenizer.apply_chat_template(
                chats(topics), tokenize=False, add_generation_prompt=True
            )
            greedy = {"temperature": 0, "max_new_tokens": tokens}
            counts = [r["meta_info"] for r in server.generate(text=texts, sampling_params=greedy)]
            written = sum(count["completion_tokens"] - 1 for count in counts)  # 1 is the prefill's
            passes = sum(count["spec_verify_ct"] for count in counts)
            print(f"accept length on {name}: {written / passes:.2f} of at most {DEPTH + 1}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("draft"), help="the draft's folder")
    parser.add_argument("--topics", type=int, default=len(TOPICS), help="topics to train on")
    parser.add_argument("--tokens", type=int, default=48, help="the length of an answer")
    parser.add_argument("--steps", type=int, default=500)
    given = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        samples = capture(TOPICS[: given.topics], given.tokens, Path(scratch))
        with sc.load_target(MODEL, **OPTIONS) as target:
            train(target, samples, given.steps, given.out)
    serve(given.out, {"training questions": TOPICS[:1], "new topics": NEW_TOPICS}, given.tokens)
