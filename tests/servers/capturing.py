"""What the tests of the capture server share."""

from concurrent.futures import ThreadPoolExecutor

import torch

import sglang_compat as sc
from tests import models
from tests.servers.setup import OPTIONS

CHUNK = 32
CAPTURE_OPTIONS = {**OPTIONS, "chunked_prefill_size": CHUNK}


def batch(lengths, seed=0):
    """Every second row is padded on the left."""
    ids = models.token_ids(len(lengths), max(lengths), seed)
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    mask[1::2] = mask[1::2].flip(1)
    return ids, mask


def worst_distance(server, path=None):
    """Of concurrent requests with mixed lengths, repeats, and prompts longer than a chunk."""
    batches = [batch([5, 100, 1, CHUNK]), batch([CHUNK + 1, 70], 1), batch([200], 2)] * 2
    with ThreadPoolExecutor(len(batches)) as threads:
        results = list(threads.map(lambda pair: server.capture(*pair), batches))
    results.append(server.capture(*batches[0]))
    return max(
        models.distance(path or models.saved(), server.layers, result, *pair)
        for result, pair in zip(results, [*batches, batches[0]], strict=True)
    )


def distance_of(sample, path):
    states = (sample.tensors["aux"], sample.tensors["last_hidden"])
    return models.distance(path, sample.metadata["layers"], states, sample.tensors["input_ids"])


@torch.no_grad()
def check_answers(server, path, prompts, count, folder):
    """The tokens and the states against Transformers. `folder` is the server's sink."""
    names = [f"answer-{row}" for row in range(len(prompts))]
    results = server.store(names, prompts, generate=count, sampling_params={"ignore_eos": True})
    for result, prompt in zip(results, prompts, strict=True):
        sample = sc.read_sample(folder / f"{result.name}.safetensors")
        ids = sample.tensors["input_ids"][0]
        greedy = models.states(path, ids)[2].argmax(-1)[len(prompt) - 1 : -1]
        assert ids.tolist() == prompt + greedy.tolist()
        assert sample.tensors["loss_mask"].tolist() == [[0] * len(prompt) + [1] * count]
        assert (result.tokens, result.meta_info["completion_tokens"]) == (len(ids), count)
        assert distance_of(sample, path) < 1e-4
    return results


def spec(name, length, **changes):
    """As SpecForge's client writes it for EAGLE3."""
    mask = {"name": "loss_mask", "data": [1] * length, "shape": [1, length], "dtype": "int64"}
    features = {"aux": "hidden_state", "last_hidden": "target"}
    usual = {"store_id": "run", "sample_id": name, "gen": 1, "replace": False}
    return {**usual, "features": features, "passthrough": [mask], **changes}


def post(server, prompts, specs):
    """Returns the result for each sample."""
    rows = server.generate(
        input_ids=prompts,
        sampling_params={"temperature": 0.0, "max_new_tokens": 1},
        extra_key=[str(index) for index in range(len(prompts))],
        spec_capture=specs,
    )
    return [row["meta_info"]["spec_capture"] for row in rows]


def store_one(server, name, length=4, **changes):
    return post(server, [[7] * length], [spec(name, length, **changes)])[0]
