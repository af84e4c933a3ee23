"""The two clients. `AsyncServer` has the logic, and `Server` runs its coroutines to their end."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .controls import BlockingControls
from .core import Core, OwnedProcess, Peer, blocking
from .generation import BlockingGeneration, Generation
from .lora.calls import BlockingLoraCalls, LoraCalls
from .updates.calls import BlockingUpdateCalls
from .workers import BlockingWorkerCalls, WorkerCalls

if TYPE_CHECKING:
    from typing_extensions import Self


class AsyncServer(Generation, LoraCalls, WorkerCalls):
    """The methods of `Server`, as coroutines. Get one from `connect_async`.

    Any number of calls may run at once, on any event loop, and none waits for another.
    """

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class Server(
    BlockingGeneration,
    BlockingControls,
    BlockingUpdateCalls,
    BlockingLoraCalls,
    BlockingWorkerCalls,
):
    """An SGLang server or engine. Get one from `launch` or `connect`.

    Keyword `fields` are those of SGLang's request. One that the release lacks raises
    `UnsupportedError`, before anything is sent. A call that fails raises a `ServerError`.
    """

    _calls: AsyncServer

    def __init__(self, peer: Peer, process: OwnedProcess | None = None) -> None:
        super().__init__(peer)
        self._calls, self._process = AsyncServer(peer, process), process

    request = blocking(Core.request)
    info = blocking(Core.info)
    weight_version = blocking(Core.weight_version)
    close = blocking(Core.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
