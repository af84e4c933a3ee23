"""The shape of an RL framework: an engine in an async Ray actor, a router, and trainer ranks."""

import asyncio
import subprocess
import sys
from contextlib import contextmanager, suppress

import aiohttp
import pytest

import sglang_compat as sc
from tests import models
from tests.servers import policies, ray_actors
from tests.servers.ray_cluster import ray_cluster
from tests.servers.setup import GREEDY, OPTIONS, bind_two_ranks, free_port, status_of, wait_until

pytestmark = [pytest.mark.server, pytest.mark.slow, pytest.mark.on("0.5.9", "newest")]

FIELDS = {"input_ids": policies.PROMPT, "sampling_params": GREEDY, "return_logprob": True}
ENDLESS = {**FIELDS, "sampling_params": {**GREEDY, "max_new_tokens": 3900}}
VERSIONS = (0, 1, 2)


@contextmanager
def router_before(worker):
    """By default it listens on every address, and so does its port for metrics."""
    port = free_port()
    command = [
        *(sys.executable, "-m", "sglang_router.launch_router", "--worker-urls", worker),
        *("--host=127.0.0.1", f"--port={port}", "--log-level=warn", "--disable-retries"),
        *("--prometheus-host=127.0.0.1", f"--prometheus-port={free_port()}"),
    ]
    url = f"http://127.0.0.1:{port}"

    def is_ready():
        assert router.poll() is None
        with suppress(OSError):
            return status_of(url + "/readiness", body=None) == 200

    with subprocess.Popen(command) as router:
        try:
            wait_until(is_ready, 120)
            yield url
        finally:
            router.kill()


@pytest.mark.updates
def test_two_ranks_update_an_actors_engine_while_requests_run(tmp_path):
    path = models.saved(max_position_embeddings=4096)
    options = {**OPTIONS, "model_path": path, "tp_size": 2, "weight_version": "0"}
    bind_two_ranks()
    with ray_cluster() as ray:
        actor = ray.remote(ray_actors.Rollout).remote()
        url, admin_key = ray.get(actor.start.remote(options), timeout=600)
        server = sc.connect(url, admin_api_key=admin_key)
        trainer = ray.remote(ray_actors.Trainer)
        ranks = [trainer.remote(rank, tmp_path / "store", server) for rank in range(2)]
        with router_before(url) as router:
            replies = asyncio.run(asyncio.wait_for(train(actor, router, ranks, path), 600))
            server.flush_cache(timeout=60)
            assert status_of(router + "/flush_cache") == 200  # 206 if the worker wants a key

        chunks = actor.stream.remote(ENDLESS)
        ray.get(next(chunks))
        ray.cancel(chunks)
        server.flush_cache(timeout=20)  # only when no request runs
        ray.get(actor.stop.remote())

    assert {"total_retractions", "num_retractions"} <= replies["router"][0]["meta_info"].keys()
    expected = {str(v): policies.logprobs(path, policies.weights(path, v)) for v in VERSIONS}
    for reply in (*replies["router"], *replies["actor"]):
        version = reply["meta_info"]["weight_version"]
        assert [v for v in expected if policies.matches(reply, expected[v])] == [version]
        assert reply["meta_info"]["finish_reason"]["type"] == "length"


async def train(actor, router, ranks, path):
    """Requests run all the time. Each way to the engine answers with each version."""
    replies = {"router": [], "actor": []}

    async def through_the_router():
        async with aiohttp.request("POST", router + "/generate", json=FIELDS) as response:
            assert response.status == 200, await response.text()
            return await response.json()

    async def keep_asking(way, ask):
        while True:
            replies[way].append(await ask())

    def has_answered(version):
        latest = [r["meta_info"]["weight_version"] for own in replies.values() for r in own[-1:]]
        return latest == [str(version)] * len(replies)

    async def update():
        for version in VERSIONS:
            if version:
                await asyncio.gather(*(rank.update.remote(path, version) for rank in ranks))
            while not has_answered(version):
                await asyncio.sleep(0.1)

    ways = {"router": through_the_router, "actor": lambda: actor.generate.remote(FIELDS)}
    work = [update(), *(keep_asking(*way) for way in ways.items() for _ in range(2))]
    tasks = [asyncio.create_task(part) for part in work]
    (first, *_), running = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in running:
        task.cancel()
    first.result()
    return replies
