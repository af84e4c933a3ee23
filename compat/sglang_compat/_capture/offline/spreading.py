"""Keeps several servers busy with batches, and gives a lost server's batches to the others."""

from __future__ import annotations

import queue
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import TypeVar

from ..._base.errors import ServerError, ServerStoppedError, warn
from ..server import CaptureServer

CALLS_PER_SERVER = 4  # at a time, so that it computes while samples are written
Batch = TypeVar("Batch")
Result = TypeVar("Result")


def spread(
    batches: Iterator[Batch],
    servers: list[CaptureServer],
    send: Callable[[CaptureServer, Batch], Result],
) -> Iterator[tuple[Batch, Result]]:
    """Each batch with its result. A server whose call raises is removed from `servers`."""
    finished: queue.SimpleQueue[tuple[CaptureServer, Batch, Result | Exception]]
    finished = queue.SimpleQueue()
    again: deque[Batch] = deque()
    calls: Counter[CaptureServer] = Counter()

    def call(server: CaptureServer, batch: Batch) -> None:
        try:
            finished.put((server, batch, send(server, batch)))
        except Exception as error:
            finished.put((server, batch, error))

    while True:
        server = min(servers, key=calls.__getitem__)
        if calls[server] < CALLS_PER_SERVER:
            batch = again.popleft() if again else next(batches, None)
            if batch is not None:
                calls[server] += 1
                # A daemon, so that Ctrl-C need not wait for a server that hangs.
                threading.Thread(target=call, args=(server, batch), daemon=True).start()
                continue
        if not calls.total():
            return
        server, batch, result = finished.get()
        calls[server] -= 1
        if isinstance(result, ServerError):
            again.append(batch)
            if servers == [server]:  # `send` checks what it has stored, so let each call end
                for _ in range(calls.total()):
                    finished.get()
            give_up(server, servers, result)
        elif isinstance(result, Exception):
            raise result
        else:
            yield batch, result


def give_up(server: CaptureServer, servers: list[CaptureServer], error: ServerError) -> None:
    if servers == [server]:
        message = f"{error}\nNo server is left. Run the same command again to store the other rows."
        raise ServerStoppedError(message)
    if server in servers:
        servers.remove(server)
        warn(f"Going on without {server.url}: {error}")
