"""Real servers against Transformers, through the public API alone."""

import torch

import sglang_compat as sc
from tests import emulation
from tests.gpu import setup
from tests.gpu.setup import IDS, LAYERS, MASK, TOLERANCES, model, worst_error
from tests.models import reference

PROMPT = IDS[0].tolist()
GREEDY = {"temperature": 0, "max_new_tokens": 4, "ignore_eos": True}


def test_a_server_captures_and_stores(device, tmp_path):
    emulation.require("0.5.8")
    path, names = model(), ["long", "short", "single"]
    options = setup.server_options(device)
    with sc.launch_target(path, layers=LAYERS, sink=str(tmp_path), **options) as server:
        out = server.capture(IDS, MASK)
        server.store(names, IDS, MASK)
    assert setup.error(path, server, out) < TOLERANCES["float16"]
    for name, ids, real in zip(names, IDS, MASK, strict=True):
        stored = sc.read_sample(tmp_path / f"{name}.safetensors").tensors
        assert torch.equal(stored["input_ids"][0], ids[real])
        states = [stored["aux"][0], stored["last_hidden"][0]]
        assert worst_error(path, LAYERS, ids[real], states) < TOLERANCES["float16"]


def test_a_weight_update_changes_what_is_generated(device):
    old, new = model(), model(initializer_range=0.06)
    weights = [(name, weight.detach()) for name, weight in reference(new).named_parameters()]
    with sc.launch(old, **setup.server_options(device)) as server:
        assert logprob_error(server, old) < 0.02
        server.pause_generation()
        with server.weight_update(version="7"):
            server.update_weights_from_tensor(weights[:10])
            server.update_weights_from_tensor([(n, w.to(device)) for n, w in weights[10:]])
        server.continue_generation()
        assert server.weight_version() == "7"
        assert logprob_error(server, new) < 0.02
        assert logprob_error(server, old) > 0.1


@torch.no_grad()
def logprob_error(server, path):
    """Over the tokens that the server generates, so that decoding is compared too."""
    reply = server.generate(input_ids=PROMPT, sampling_params=GREEDY, return_logprob=True)
    logprobs, tokens, _ = zip(*reply["meta_info"]["output_token_logprobs"], strict=True)
    assert len(tokens) == GREEDY["max_new_tokens"]
    logits = reference(path)(torch.tensor([[*PROMPT, *tokens]])).logits[0, len(PROMPT) - 1 : -1]
    expected = logits.log_softmax(dim=-1)[range(len(tokens)), tokens]
    return (torch.tensor(logprobs) - expected).abs().max().item()
