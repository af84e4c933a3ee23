"""The actors of `test_ray.py`."""

import asyncio
import socket
from contextlib import nullcontext

import torch.distributed as dist

import sglang_compat as sc
from tests.servers import policies


class Rollout:
    """Ray runs its methods on an event loop, off the main thread."""

    async def start(self, options):
        import uvicorn

        self._engine = sc.engine(**options)
        app = sc.http_app(self._engine)
        listener = socket.create_server(("127.0.0.1", 0))
        http = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        self._serving = asyncio.create_task(http.serve([listener]))
        self._server = await sc.connect_async(self._engine)
        return f"http://127.0.0.1:{listener.getsockname()[1]}", app.state.admin_api_key

    async def generate(self, fields):
        return await self._server.generate(**fields)

    async def stream(self, fields):
        async for chunk in self._server.stream(**fields):
            yield chunk

    async def stop(self):
        self._engine.shutdown()


class Trainer:
    def __init__(self, rank, store, server):
        dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
        self._server = server

    def update(self, path, version):
        with self._server.weight_update(version) if dist.get_rank() == 0 else nullcontext():
            for bucket in policies.buckets(policies.weights(path, version), 3):
                self._server.update_weights_from_ranks(bucket)
