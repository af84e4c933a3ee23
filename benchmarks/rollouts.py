"""Many requests at once: `AsyncServer` against bare aiohttp, and the client's memory."""

from __future__ import annotations

import asyncio
import gc
import tempfile
from typing import Any

import aiohttp
import psutil
import transformers
from launch import OPTIONS
from timing import compare

import sglang_compat as sc

AT_ONCE = 512
IN_ALL = 5000
ROUNDS = 11
# The model is tiny, so that it hides as little as possible of the client's cost.
SHAPE = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}


def fields(index: int) -> dict[str, Any]:
    sampling = {"temperature": 0, "max_new_tokens": 4, "ignore_eos": True}
    return {"input_ids": [3, 4 + index % 200, 5, 6], "sampling_params": sampling}


async def ours(server: sc.AsyncServer, count: int = AT_ONCE) -> None:
    await asyncio.gather(*(server.generate(**fields(index)) for index in range(count)))


async def bare(url: str) -> None:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def generate(index: int) -> object:
            async with session.post(url + "/generate", json=fields(index)) as response:
                response.raise_for_status()
                return await response.json()

        await asyncio.gather(*map(generate, range(AT_ONCE)))


async def report_memory(server: sc.AsyncServer) -> None:
    process, step = psutil.Process(), IN_ALL // 10
    for done in range(step, IN_ALL + 1, step):
        await ours(server, step)
        gc.collect()
        megabytes, objects = process.memory_info().rss / 1e6, len(gc.get_objects())
        print(f"After {done}: {megabytes:.1f} MB, {objects} objects, {process.num_fds()} files")


def main() -> None:
    config = transformers.LlamaConfig(vocab_size=256, num_hidden_layers=1, **SHAPE)
    with tempfile.TemporaryDirectory() as path:
        transformers.LlamaForCausalLM(config).save_pretrained(path)
        with sc.launch(path, log_level="error", **OPTIONS) as launched:
            server = asyncio.run(sc.connect_async(launched.url))
            compare(
                f"{AT_ONCE} requests at once, with AsyncServer / with aiohttp",
                lambda: asyncio.run(ours(server)),
                lambda: asyncio.run(bare(server.url)),
                ROUNDS,
                "at most 1.1",
            )
            asyncio.run(report_memory(server))


if __name__ == "__main__":
    main()
