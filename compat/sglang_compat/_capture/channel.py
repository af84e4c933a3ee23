"""Carries receipts from the schedulers to the HTTP process, apart from SGLang's own replies.

So no reply waits for a sink. A receipt is a line of JSON. Its `parts` stay in the scheduler's arena
until the HTTP process sends their key back. Only parts that it cannot see there follow the line.
"""

from __future__ import annotations

import functools
import json
import mmap
import os
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from .writer import Receipt, failed, in_thread

if TYPE_CHECKING:
    from .arena import Arena

_GREETING_SECONDS = 10
_STOPPED = "A scheduler has stopped. See the server's log."


class Address(NamedTuple):
    name: str  # of a Unix socket, for the schedulers of the first node
    port: int | None  # for those of other nodes
    secret: bytes
    mark: str  # the key in `custom_params` that makes a request a capture; no client knows it


class Delivered(NamedTuple):
    receipt: Receipt
    parts: list[memoryview]
    send_key: Callable[[], None]

    def give_back(self) -> None:
        if self.parts:
            self.send_key()


def _host_in(dist_init_addr: str) -> str:
    return dist_init_addr.rpartition(":")[0].strip("[]")


class Outbox:
    def __init__(self, address: Address, arena: Arena, first_node: str | None) -> None:
        """`first_node` is its `dist_init_addr`, if this is another node."""
        self._arena = None if first_node else arena
        self._lent: dict[str, list[memoryview]] = {}
        self._lock = threading.Lock()
        if first_node:
            self._socket = socket.create_connection((_host_in(first_node), address.port))
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._socket.sendall(address.secret)
        else:
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.connect(address.name)
            socket.send_fds(self._socket, [address.secret], [arena.file])
        in_thread(self._take_back)

    def send(self, key: str, receipt: Receipt) -> None:
        parts: list[memoryview] = receipt.get("parts", [])
        places = [(self._arena and self._arena.offset_of(part), len(part)) for part in parts]
        if parts:
            self._lent[key] = parts
        with self._lock:
            self._socket.sendall(json.dumps([key, {**receipt, "parts": places}]).encode() + b"\n")
            for part, (offset, _) in zip(parts, places, strict=True):
                if offset is None:
                    self._socket.sendall(part)

    def _take_back(self) -> None:
        with suppress(ConnectionError):
            for line in self._socket.makefile():
                del self._lent[line.strip()]


class Inbox:
    def __init__(self, dist_init_addr: str | None) -> None:
        """With `dist_init_addr`, it also listens on that host for the schedulers of other nodes."""
        self.schedulers: list[socket.socket] = []
        # Whoever pops a key decides about its receipt, so no lock is needed.
        self._expected: dict[str, Future[Delivered]] = {}
        name, port = f"\0sglang-compat-{secrets.token_hex(8)}", None
        self._listeners = [socket.create_server(name, family=socket.AF_UNIX)]
        if dist_init_addr:
            host = _host_in(dist_init_addr)
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            # Only DP attention needs it, and then SGLang itself listens on that host.
            with suppress(OSError):
                self._listeners.append(socket.create_server((host, 0), family=family))
                port = self._listeners[-1].getsockname()[1]
        self.address = Address(name, port, secrets.token_bytes(32), secrets.token_hex(8))
        for listener in self._listeners:
            in_thread(self._accept, listener)

    @contextmanager
    def expecting(self, key: str) -> Iterator[Future[Delivered]]:
        """The parts are valid only inside the block."""
        future = self._expected[key] = Future()
        future.set_running_or_notify_cancel()
        try:
            yield future
        finally:
            if self._expected.pop(key, None) is None:
                future.add_done_callback(lambda done: done.result().give_back())

    def close(self) -> None:
        for listener in self._listeners:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener: socket.socket) -> None:
        with listener, suppress(OSError):
            while True:
                in_thread(self._serve, listener.accept()[0])

    def _serve(self, peer: socket.socket) -> None:
        with peer, suppress(OSError):
            peer.settimeout(_GREETING_SECONDS)
            secret, files, _, _ = socket.recv_fds(peer, len(self.address.secret), 1)
            with ExitStack() as stack:
                for file in files:
                    stack.callback(os.close, file)
                if not secrets.compare_digest(secret, self.address.secret):
                    return
                arena = mmap.mmap(files[0], 0, access=mmap.ACCESS_READ) if files else b""
            peer.settimeout(None)
            self._read(peer, memoryview(arena))

    def _read(self, peer: socket.socket, arena: memoryview) -> None:
        sending = threading.Lock()

        def send_back(key: str) -> None:
            with sending, suppress(OSError):
                peer.sendall(f"{key}\n".encode())

        self.schedulers.append(peer)
        with peer.makefile("rb") as stream, suppress(OSError, EOFError, json.JSONDecodeError):
            while True:
                key, receipt = json.loads(stream.readline())
                parts = [_part(stream, arena, *place) for place in receipt.pop("parts")]
                self._hand_over(key, Delivered(receipt, parts, functools.partial(send_back, key)))
        for key in list(self._expected):
            self._hand_over(key, Delivered(failed(_STOPPED), [], lambda: None))

    def _hand_over(self, key: str, delivered: Delivered) -> None:
        if future := self._expected.pop(key, None):
            future.set_result(delivered)
        else:
            delivered.give_back()


def _part(stream: BinaryIO, arena: memoryview, offset: int | None, size: int) -> memoryview:
    part = memoryview(stream.read(size)) if offset is None else arena[offset:][:size]
    if len(part) != size:
        raise EOFError
    return part
