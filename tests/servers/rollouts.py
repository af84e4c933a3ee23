"""What a client must do on a real model, the same through a URL and through an engine."""

import asyncio
import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch
import transformers

import sglang_compat as sc
from tests import models
from tests.servers.setup import GREEDY, OPTIONS

WITH_TEXT = {
    **OPTIONS,
    "skip_tokenizer_init": False,
    "context_length": 4000,
    "max_total_tokens": 16384,
}
PROMPTS = [[5, 17, 99, 3, 8, 41, 7], [9, 4]]
TWELVE = {**GREEDY, "max_new_tokens": 12}
ENDLESS = {**GREEDY, "max_new_tokens": 3900}
LOGPROBS = {"return_logprob": True, "top_logprobs_num": 2, "logprob_start_len": 0}


def model_with_words(folder):
    from tokenizers import Tokenizer
    from tokenizers.models import WordLevel

    shutil.copytree(models.saved(max_position_embeddings=4096), folder, dirs_exist_ok=True)
    words = WordLevel({f"w{token}": token for token in range(models.VOCABULARY)}, "w0")
    transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words)).save_pretrained(folder)
    return str(Path(folder))


@torch.no_grad()
def greedy(model, prompt, count, frequency_penalty=0, presence_penalty=0, repetition_penalty=1):
    ids = list(prompt)
    for _ in range(count):
        logits = model(torch.tensor([ids])).logits[0, -1]
        for token, times in Counter(ids[len(prompt) :]).items():
            logits[token] *= repetition_penalty ** (1 if logits[token] < 0 else -1)
            logits[token] -= frequency_penalty * times + presence_penalty
        ids.append(logits.argmax().item())
    return ids[-count:]


def joined(chunks, key):
    return [item for chunk in chunks for item in {**chunk["meta_info"], **chunk}.get(key, [])]


async def chunks_add_up_to_the_reply(server, path):
    fields = {"input_ids": PROMPTS, "sampling_params": TWELVE}
    replies = await server.generate(**fields, **LOGPROBS)
    for extra in ({}, LOGPROBS):
        chunks = [chunk async for chunk in server.stream(**fields, **extra)]
        for index, reply in enumerate(replies):
            own = [chunk for chunk in chunks if chunk["index"] == index]
            assert len(own) > 1
            assert joined(own, "output_ids") == greedy(models.reference(path), PROMPTS[index], 12)
            assert "".join(joined(own, "text")) == reply["text"] != ""
            for key in ("input_token_logprobs", "output_token_logprobs"):
                expected = reply["meta_info"][key] if extra else []
                assert [entry[1] for entry in joined(own, key)] == [entry[1] for entry in expected]
            assert len(joined(own, "output_top_logprobs")) == (12 if extra else 0)


async def leaving_aborts_the_request(server):
    """SGLang flushes only when no request runs, and these would run for minutes."""
    for samples in (1, 2):
        fields = {"input_ids": PROMPTS[0], "sampling_params": {**ENDLESS, "n": samples}}
        async for _ in server.stream(**fields):
            break
        await server.flush_cache(timeout=20)
        running = asyncio.create_task(server.generate(**fields))
        await until_busy(server)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        await server.flush_cache(timeout=20)


async def a_held_request_times_out(server):
    """SGLang does not know its id yet, so an abort does not reach it."""
    fields = {"input_ids": PROMPTS[0], "sampling_params": ENDLESS}
    await server.pause_generation()
    seconds, server.timeout = server.timeout, 1
    for call in (server.generate(**fields), anext(server.stream(**fields))):
        with pytest.raises(sc.ServerTimeoutError):
            await call
    server.timeout = seconds
    await server.continue_generation()
    await server.generate(input_ids=PROMPTS[1], sampling_params=GREEDY)
    await server.flush_cache(timeout=20)


async def until_busy(server):
    with pytest.raises(sc.RequestRefusedError):  # noqa: PT012
        while True:
            await asyncio.sleep(0.05)
            await server.flush_cache()


async def controls_pass_waiting_requests(server):
    await server.pause_generation()
    one = {"input_ids": PROMPTS[1], "sampling_params": {**GREEDY, "max_new_tokens": 1}}
    waiting = [asyncio.create_task(server.generate(**one)) for _ in range(150)]
    await asyncio.sleep(1)
    assert not any(task.done() for task in waiting)
    await server.continue_generation()
    assert len({reply["text"] for reply in await asyncio.gather(*waiting)}) == 1


async def an_update_changes_the_tokens(server, path):
    fields = {"input_ids": PROMPTS[0], "sampling_params": GREEDY}
    async with server.weight_update(version="7"):
        await server.update_weights_from_tensor({"model.norm.weight": torch.zeros(models.HIDDEN)})
    assert await server.weight_version() == "7"
    assert (await server.generate(**fields))["output_ids"][-4:] == [0] * 4  # all logits are equal
    await server.update_weights_from_disk(path)
    tokens = (await server.generate(**fields))["output_ids"][-4:]
    assert tokens == greedy(models.reference(path), PROMPTS[0], 4)


async def a_bad_request_is_refused(server):
    fields = {"input_ids": [1] * 5000, "sampling_params": GREEDY}
    with pytest.raises(sc.RequestRefusedError, match="5000 tokens"):
        await server.generate(**fields)
    with pytest.raises(sc.RequestRefusedError, match="5000 tokens"):
        await anext(server.stream(**fields))
