"""Programs that use `sc.engine`. Each prints what it saw, as JSON, for `test_engine.py`."""

import asyncio
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import sglang_compat as sc
from tests.servers import start_up
from tests.servers.setup import GREEDY, OPTIONS, alive, free_port, status_of, text_of, wait_until

KEY = "users-k3y"
PROMPT = {"input_ids": [5, 17, 99, 3], "sampling_params": GREEDY}
# It outlives its parent, and then leaves a file.
WRITER = "import pathlib, sys; sys.stdin.read(); pathlib.Path(sys.argv[1]).touch()"


def report(**facts):
    print("\nFACTS", json.dumps(facts), flush=True)


def workers():
    children = alive(psutil.Process().children(recursive=True))
    return [child for child in children if "sglang::" in " ".join(child.cmdline())]


def start_writer(folder):
    return subprocess.Popen(
        [sys.executable, "-c", WRITER, folder / "written"], stdin=subprocess.PIPE
    )


def write_late(folder):
    time.sleep(2)
    (folder / "written at exit").touch()


def trainer(model, folder):
    """Two engines, among children from before, during and after their start."""
    import torch

    start_up.fork_workers_of_engines()
    fork = multiprocessing.get_context("fork")
    before = start_writer(folder)
    meanwhile = fork.Process(target=time.sleep, args=[600], daemon=True)
    thread = threading.Thread(target=lambda: wait_until(workers) and meanwhile.start())
    thread.start()
    args = sc.server_args(model_path=model, api_key=KEY, log_level="debug", **OPTIONS)
    first = sc.engine(server_args=args)
    started_meanwhile = meanwhile.is_alive()
    of_first = workers()
    second = sc.engine(model_path=model, **OPTIONS)
    of_second = [worker for worker in workers() if worker not in of_first]
    info = second.get_server_info()  # as the first call
    loader = iter(torch.utils.data.DataLoader(range(50), num_workers=1))
    copy = fork.Process(target=second.shutdown)
    copy.start()
    copy.join()
    first.shutdown()
    report(
        is_an_engine=isinstance(first, sc.symbol("sglang.srt.entrypoints.engine.Engine")),
        model=info["model_path"],
        first_workers=[len(of_first), len(alive(of_first))],
        second_workers=[worker.pid for worker in of_second],
        tokens=second.generate(**PROMPT)["output_ids"][-4:],
        batches=len(list(loader)),
        children_live=[before.poll() is None, started_meanwhile, meanwhile.is_alive()],
    )
    fork.Process(target=write_late, args=[folder]).start()


def actor(model, folder):
    """As in an async Ray actor. Its workers are spawned, and their maker's thread ends."""
    import torch
    import uvicorn

    async def start():
        return sc.engine(model_path=model, api_key=KEY, log_level="debug", **OPTIONS)

    def use(url, admin_key):
        server = sc.connect(url, api_key=KEY, admin_api_key=admin_key, timeout=60)
        change = json.dumps({"server_args": {}}).encode()  # a scheduler logs its options
        replies = [
            text_of(url + "/get_server_info", KEY),
            text_of(url + "/set_internal_state", admin_key or KEY, change),
        ]
        tokens = server.generate(**PROMPT)["output_ids"][-4:]
        server.update_weights_from_tensor({"model.norm.weight": torch.zeros(int(sys.argv[4]))})
        return {
            "replies": replies,
            "tokens": tokens,
            "updated_tokens": server.generate(**PROMPT)["output_ids"][-4:],
            "update_with_users_key": status_of(url + "/update_weights_from_disk", KEY),
        }

    async def serve():
        app, port = sc.http_app(engine), free_port()
        server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port))
        serving = asyncio.create_task(server.serve())
        await asyncio.to_thread(wait_until, lambda: server.started)
        admin_key = app.state.admin_api_key
        facts = await asyncio.to_thread(use, f"http://127.0.0.1:{port}", admin_key)
        server.should_exit = True
        await serving
        (folder / "admin key").write_text(admin_key or "")
        return facts

    def start_in_a_loop():
        return loop.run_until_complete(start())

    loop = asyncio.new_event_loop()
    with ThreadPoolExecutor(1) as thread:
        engine = thread.submit(start_in_a_loop).result()
    with ThreadPoolExecutor(1) as thread:
        facts = thread.submit(loop.run_until_complete, serve()).result()
    asyncio.set_event_loop(loop)
    facts["replies"].append(repr(engine.get_server_info()))
    engine.shutdown()
    report(**facts, workers_left=len(workers()))


def crash(model, folder):
    """A start that fails, and then a scheduler's report of a crash."""
    start_up.fork_workers_of_engines()
    writer = start_writer(folder)
    (folder / "config.json").write_text(Path(model, "config.json").read_text())
    try:
        sc.engine(model_path=str(folder), **OPTIONS)
    except sc.ServerStoppedError as error:
        facts = {"error": str(error), "workers_left": len(workers())}
    engine = sc.engine(model_path=model, **OPTIONS)
    engine.generate(**PROMPT)
    report(**facts, writer_lives=writer.poll() is None, workers=[w.pid for w in workers()])
    engine.loop.call_soon(os.kill, os.getpid(), signal.SIGQUIT)
    engine.generate(input_ids=[5], sampling_params={**GREEDY, "max_new_tokens": 100})


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2], Path(sys.argv[3]))
