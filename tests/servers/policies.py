"""Versions of a model's weights, the forms of sending them, and which one a reply is from."""

import copy
import functools
from pathlib import Path

import safetensors.torch
import torch

import sglang_compat as sc
from tests import models
from tests.servers.setup import GREEDY

PROMPT = models.token_ids(1, 12)[0].tolist()


@functools.cache
def weights(path, version=0):
    """As the checkpoint has them. Each version differs plainly from the others."""
    tensors = safetensors.torch.load(Path(path, "model.safetensors").read_bytes())
    noise = torch.Generator().manual_seed(version)
    scale = 0.1 if version else 0
    return {
        n: t + scale * torch.randn(t.shape, generator=noise) for n, t in sorted(tensors.items())
    }


@torch.no_grad()
def logprobs(path, tensors):
    """Of the token after PROMPT, by Transformers."""
    model = copy.deepcopy(models.reference(path))
    assert model.load_state_dict(tensors, strict=False).unexpected_keys == []
    return model(torch.tensor([PROMPT])).logits[0, -1].log_softmax(-1)


def ask(server, tokens=1):
    sampling = {**GREEDY, "max_new_tokens": tokens}
    return server.generate(input_ids=PROMPT, sampling_params=sampling, return_logprob=True)


def matches(reply, expected):
    value, token, _ = reply["meta_info"]["output_token_logprobs"][0]
    return token == expected.argmax() and abs(value - expected[token]) < 1e-3


def serves(server, path, tensors):
    return matches(ask(server), logprobs(path, tensors))


def buckets(tensors, count):
    items = list(tensors.items())
    return [dict(items[start::count]) for start in range(count)]


def serialized(content):
    """On the host, SGLang's serializer passes file descriptors."""
    serializer = sc.symbol("sglang.srt.utils.MultiprocessingSerializer")
    return [serializer.serialize(content, output_str=True)]


def flattened(tensors):
    """As slime and miles send them."""
    bucket = sc.symbol("sglang.srt.weight_sync.tensor_bucket.FlattenedTensorBucket")(
        list(tensors.items())
    )
    content = {"flattened_tensor": bucket.get_flattened_tensor(), "metadata": bucket.get_metadata()}
    return {"serialized_named_tensors": serialized(content), "load_format": "flattened_bucket"}


FORMS = {
    "by value": lambda tensors: {"named_tensors": tensors},
    "serialized": lambda tensors: {"serialized_named_tensors": serialized([(n, t.clone()) for n, t in tensors.items()])},
    "flattened": flattened,
}  # fmt: skip
