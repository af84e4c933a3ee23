"""The two clients. `AsyncServer` has the logic, and `Server` runs its coroutines to their end."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, cast

from . import waiting
from .core import Client, OwnedProcess, Peer
from .fields import GenerateFields, GenerateReply, SessionFields
from .generation import Generation
from .lora.calls import LoraCalls
from .signatures import Generate
from .waiting import Result, Work
from .workers import WorkerCalls

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

Arguments = ParamSpec("Arguments")


class AsyncServer(Generation, LoraCalls, WorkerCalls):
    """The methods of `Server`, as coroutines. Get one from `connect_async`.

    Use `async for` with `stream`, and `async with` with `weight_update`. Any number of calls may
    run at once, on any event loop. Each has its own connection, so none waits for another.
    """

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


def _blocking(
    method: Callable[Concatenate[Any, Arguments], Work[Result]],
) -> Callable[Concatenate[Any, Arguments], Result]:
    @functools.wraps(method)
    def call(self: Server, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return waiting.run(method(self._calls, *args, **kwargs))

    return call


class Server(Client):
    """An SGLang server or engine. Get one from `launch` or `connect`.

    Keyword `fields` are those of SGLang's request. One that only other releases have raises
    `UnsupportedError`, and one that no release has raises `UnknownOptionError`. One that a patched
    server lists in its OpenAPI schema is sent. A call that fails raises a `ServerError`.

    Calls use no proxy and follow no redirect. One that changes something is never sent twice.
    You can pickle a client of a URL. The pickle contains the keys, and the copy only connects.
    """

    def __init__(self, peer: Peer, process: OwnedProcess | None = None) -> None:
        super().__init__(peer)
        self._calls, self._process = AsyncServer(peer, process), process

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    generate = cast(Generate, _blocking(cast(Any, AsyncServer.generate)))

    def stream(
        self,
        *,
        text: str | list[str] | None = None,
        input_ids: object = None,
        **fields: Unpack[GenerateFields],
    ) -> Generator[GenerateReply, None, None]:
        """As `generate`, in chunks with only what is new: text, `output_ids` and log-probabilities.

        In a batch, or if `n` is above 1, a chunk's `index` says which answer it belongs to.
        Leaving the loop aborts the request.
        """
        return waiting.iterated(self._calls.stream(text=text, input_ids=input_ids, **fields))

    @contextmanager
    def weight_update(
        self, version: str | int | None = None, **fields: Unpack[SessionFields]
    ) -> Iterator[None]:
        """A `with` block whose calls are one update. `version` is set only if all of them succeed.

        Running requests finish first, and new ones wait. A failed call ends the update, and so
        does an exception in the block. Its late calls are then refused: until the next update
        begins, only the thread or task that left the block may send tensors outside an update.
        """
        with waiting.entered(self._calls.weight_update(version, **fields)):
            yield

    request = _blocking(AsyncServer.request)
    info = _blocking(AsyncServer.info)
    weight_version = _blocking(AsyncServer.weight_version)
    close = _blocking(AsyncServer.close)

    flush_cache = _blocking(AsyncServer.flush_cache)
    pause_generation = _blocking(AsyncServer.pause_generation)
    continue_generation = _blocking(AsyncServer.continue_generation)
    abort_request = _blocking(AsyncServer.abort_request)
    release_memory_occupation = _blocking(AsyncServer.release_memory_occupation)
    resume_memory_occupation = _blocking(AsyncServer.resume_memory_occupation)

    init_weights_update_group = _blocking(AsyncServer.init_weights_update_group)
    begin_weight_update = _blocking(AsyncServer.begin_weight_update)
    end_weight_update = _blocking(AsyncServer.end_weight_update)
    cancel_weight_update = _blocking(AsyncServer.cancel_weight_update)
    update_weights_from_disk = _blocking(AsyncServer.update_weights_from_disk)
    update_weights_from_tensor = _blocking(AsyncServer.update_weights_from_tensor)
    update_weights_from_distributed = _blocking(AsyncServer.update_weights_from_distributed)
    update_weights_from_ranks = _blocking(AsyncServer.update_weights_from_ranks)

    load_lora_adapter = _blocking(AsyncServer.load_lora_adapter)
    load_lora_adapter_from_tensors = _blocking(AsyncServer.load_lora_adapter_from_tensors)
    unload_lora_adapter = _blocking(AsyncServer.unload_lora_adapter)

    call_workers = _blocking(AsyncServer.call_workers)
    start_profile = _blocking(AsyncServer.start_profile)
    stop_profile = _blocking(AsyncServer.stop_profile)
