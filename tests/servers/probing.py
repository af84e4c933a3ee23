"""Sends the fixed requests to a server. As a program, it writes a stock server's replies to a file."""

import json
import os
import random
import sys
import tempfile
import urllib.error
from contextlib import contextmanager
from pathlib import Path

import sglang_compat as sc
from matrix.replies.cases import CASES, END, NEW_TOKENS, options_on
from tests.servers import setup, start_up
from tests.servers.namespaces import enter_own_namespace

WORDS, HIDDEN, HEAD, LAYERS, EXPERTS, CHOSEN_EXPERTS = 64, 32, 16, 2, 4, 2
CONFIG = {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "vocab_size": WORDS,
    "hidden_size": HIDDEN,
    "intermediate_size": HIDDEN,
    "moe_intermediate_size": HIDDEN,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HIDDEN // HEAD,
    "num_key_value_heads": HIDDEN // HEAD,
    "head_dim": HEAD,
    "num_experts": EXPERTS,
    "num_experts_per_tok": CHOSEN_EXPERTS,
    "norm_topk_prob": True,
    "max_position_embeddings": 256,
    "rope_theta": 10000.0,
    "eos_token_id": END,
    "tie_word_embeddings": False,
    "torch_dtype": "float32",
}


def _shapes():
    yield from (("model.embed_tokens", (WORDS, HIDDEN)), ("lm_head", (WORDS, HIDDEN)))
    yield "model.norm", (HIDDEN,)
    for layer in (f"model.layers.{index}" for index in range(LAYERS)):
        yield from ((f"{layer}.self_attn.{part}_proj", (HIDDEN, HIDDEN)) for part in "qkvo")
        yield from ((f"{layer}.self_attn.{part}_norm", (HEAD,)) for part in "qk")
        yield from ((f"{layer}.{at}_layernorm", (HIDDEN,)) for at in ("input", "post_attention"))
        yield f"{layer}.mlp.gate", (EXPERTS, HIDDEN)
        for expert in range(EXPERTS):
            for part in ("gate", "up", "down"):
                yield f"{layer}.mlp.experts.{expert}.{part}_proj", (HIDDEN, HIDDEN)


def save_model(folder, **generation_config):
    """Without Transformers or torch's generator, so that every environment gets the same one."""
    import safetensors.torch
    import tokenizers
    import torch

    numbers, weights = random.Random(0), {}
    for name, shape in _shapes():
        noise = torch.tensor([numbers.random() - 0.5 for _ in range(torch.Size(shape).numel())])
        weights[f"{name}.weight"] = 0.5 * noise.reshape(shape) + ("norm" in name)
    folder.mkdir(exist_ok=True)
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    words = {f"w{token}": token for token in range(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    files = {
        "config.json": CONFIG,
        "generation_config.json": {"eos_token_id": END, **generation_config},
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": f"w{END}",
            "chat_template": "{% for message in messages %}{{ message['content'] }}{% endfor %}",
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return str(folder)


def server_options(model):
    """It also sets the variable that such a server needs."""
    os.environ["SGLANG_EXTERNAL_MODEL_PACKAGE"] = "tests.servers.cpu_pinning"
    options = {**setup.OPTIONS, **options_on(sc.get_release())}
    del options["skip_tokenizer_init"]
    return {"model_path": model, "served_model_name": "tiny", **options}


@contextmanager
def stock_server(folder):
    port = setup.free_port()
    flags = setup.as_flags({**server_options(save_model(folder / "model")), "port": port})
    log = folder / "server.log"
    with setup.running(["-m", "sglang.launch_server", *flags], port, log):
        try:
            yield f"http://127.0.0.1:{port}"
        except OSError as error:
            raise AssertionError(f"The server has stopped:\n{log.read_text()[-4000:]}") from error


def post(url, body):
    """The reply, the chunks of a stream, or the status and the text of a failure."""
    try:
        text = setup.text_of(url, body=json.dumps(body).encode())
    except urllib.error.HTTPError as error:
        return {"status": error.code, "error": error.read().decode()}
    if not body.get("stream"):
        return json.loads(text)
    events = [line.removeprefix("data: ") for line in text.splitlines() if line]
    return [json.loads(event) for event in events if event != "[DONE]"]


def replies_of(url):
    post(url + "/generate", CASES["ids"].body)  # from now on, the prompt is in the cache
    return {name: _reply(url, case) for name, case in CASES.items()}


def _reply(url, case):
    if not case.body.get("stream"):
        return post(url + case.route, case.body)

    def one_chunk_for_each_token():  # a busy server joins chunks
        chunks = post(url + case.route, case.body)
        return len(chunks) == NEW_TOKENS and chunks

    return setup.wait_until(one_chunk_for_each_token)


if __name__ == "__main__":
    enter_own_namespace()
    os.environ["HF_HUB_OFFLINE"] = "1"
    start_up.make_fast()
    with tempfile.TemporaryDirectory() as folder, stock_server(Path(folder)) as url:
        Path(sys.argv[1]).write_text(json.dumps(replies_of(url)))
