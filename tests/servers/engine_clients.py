"""Programs that connect to an engine, for `test_async.py`. Each ends with a worker's death."""

import asyncio
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import sglang_compat as sc
from tests import models
from tests.servers import rollouts, start_up
from tests.servers.engine_programs import workers
from tests.servers.setup import GREEDY, wait_until

SHORT = {"input_ids": rollouts.PROMPTS[0], "sampling_params": GREEDY}
LONG = {**SHORT, "sampling_params": rollouts.ENDLESS}


def start(path):
    start_up.fork_workers_of_engines()
    return sc.engine(model_path=path, api_key="k3y", **rollouts.WITH_TEXT)


def scheduler():
    return next(worker for worker in workers() if "scheduler" in " ".join(worker.cmdline()))


async def a_death_ends_each_call(engine, server, end):
    calls = [server.generate(**LONG), engine.async_generate(**LONG)]
    running = [asyncio.create_task(call) for call in calls]
    await anext(stream := server.stream(**LONG))
    await end()
    for call in (*running, server.generate(**SHORT), engine.async_generate(**SHORT)):
        with pytest.raises(sc.ServerStoppedError, match="one of its workers died"):
            await asyncio.wait_for(call, 60)
    with pytest.raises(sc.ServerStoppedError):
        [chunk async for chunk in stream]
    await asyncio.to_thread(wait_until, lambda: not workers())


async def kill():
    scheduler().kill()


def one_loop_after_another(path):
    """A trainer that calls `asyncio.run` for each step."""
    engine = start(path)
    server = asyncio.run(sc.connect_async(engine, timeout=120))
    asyncio.run(rollouts.chunks_add_up_to_the_reply(server, path))
    asyncio.run(rollouts.leaving_aborts_the_request(server))
    asyncio.run(rollouts.a_held_request_times_out(server))
    for _ in range(2):  # the second finds the locks bound to a closed loop
        asyncio.run(rollouts.controls_pass_waiting_requests(server))
    asyncio.run(rollouts.an_update_changes_the_tokens(server, path))
    asyncio.run(rollouts.a_bad_request_is_refused(server))
    completion = {"model": path, "prompt": [5, 17], "max_tokens": 2}
    assert asyncio.run(server.request("/v1/completions", completion))["choices"][0]["text"]
    if sc.get_release().since("0.5.9"):
        assert asyncio.run(server.request("/v1/loads"))["loads"]
    assert psutil.Process().net_connections("tcp") == []
    with pytest.raises(sc.UnsupportedError, match="http_app"):
        pickle.dumps(server)
    asyncio.run(a_death_ends_each_call(engine, server, kill))


def blocking_first(path):
    """The engine's own methods, threads and another loop all share the engine's idle loop."""
    engine = start(path)
    server = sc.connect(engine, timeout=120)
    expected = rollouts.greedy(models.reference(path), SHORT["input_ids"], 4)

    async def from_another_loop():
        assert server.generate(**SHORT)["output_ids"] == expected
        return await (await sc.connect_async(engine)).generate(**SHORT)

    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda _: server.generate(**SHORT), range(24)))
    replies += [engine.generate(**SHORT), asyncio.run(from_another_loop())]
    assert [reply["output_ids"] for reply in replies] == [expected] * 26
    assert rollouts.joined(server.stream(**SHORT), "output_ids") == expected
    engine.loop.run_until_complete(until_it_crashes(engine))


def in_a_thread(path):
    """As in an async Ray actor, where no handler of signals can be set."""

    async def main():
        engine = start(path)
        server = sc.connect(engine, timeout=120)
        with pytest.raises(sc.ConflictError, match="connect_async"):
            server.generate(**SHORT)
        assert await asyncio.to_thread(server.generate, **SHORT)
        await until_it_crashes(engine)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, main()).result()


async def until_it_crashes(engine):
    async def send_nonsense():
        """The scheduler raises, and reports that with SIGQUIT."""
        manager = engine.tokenizer_manager
        manager.send_to_scheduler.send_pyobj("nonsense")

    await a_death_ends_each_call(engine, await sc.connect_async(engine), send_nonsense)


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
