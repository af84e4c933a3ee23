"""The process that writes a scheduler's samples to Mooncake.

Mooncake cannot rename an object, or write several as one. So a replacement first reads the old
sample, and puts it back if the write fails.
"""

from __future__ import annotations

import ctypes
import logging
import mmap
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

IS_LATE = "Has the caller given up?"
Options = dict[str, str | int]
_Objects = Mapping[str, memoryview]  # by key
_RETRY_SECONDS = 1


def main(pipe_file: int, memory_file: int) -> None:
    """Answers each request with None or an error, until the scheduler ends."""
    pipe = Connection(pipe_file)

    def is_late() -> bool:
        pipe.send(IS_LATE)
        return bool(pipe.recv())

    with suppress(EOFError, ConnectionError):
        client = _Client(pipe.recv())
        pipe.send(None)
        while True:
            sizes, replace = pipe.recv()
            try:
                client.write(_objects_in(memory_file, sizes), replace, is_late)
            except Exception as error:  # this process holds stored samples, so it must live on
                pipe.send(error)
            else:
                pipe.send(None)


def _objects_in(memory_file: int, sizes: Mapping[str, int]) -> _Objects:
    flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
    rest = memoryview(mmap.mmap(memory_file, sum(sizes.values()), flags))
    objects = {}
    for key, size in sizes.items():
        objects[key], rest = rest[:size], rest[size:]
    return objects


class _Client:
    def __init__(self, options: Options) -> None:
        from mooncake import store

        self._module, self._options = store, options
        self._placement = store.ReplicateConfig()
        self._placement.replica_num = 1
        self._placement.with_hard_pin = True  # the trainer deletes; nothing may be evicted
        self._store: Any = None

    def write(self, new: _Objects, replace: bool, is_late: Callable[[], bool]) -> None:
        self._connect()
        existing = self._existing(list(new))
        if existing and not replace:
            raise FileExistsError(
                "a sample with this name exists; use another name, or set replace"
            )
        old = self._read(existing)
        if old:
            self._require_room(new, old)
        if is_late():
            return
        try:
            self._put(new)
        except OSError:
            self._roll_back_until_done(new, old)
            raise

    def _connect(self) -> None:
        """At the first write, since a trainer may start its master after the server."""
        if self._store is None:
            store = self._module.MooncakeDistributedStore()
            if code := store.setup(**self._options):
                master = self._options["master_server_addr"]
                raise ConnectionError(f"cannot connect to Mooncake at {master} (code {code})")
            self._store = store

    def _existing(self, keys: list[str]) -> list[str]:
        codes = self._store.batch_is_exist(keys)
        if min(codes) < 0:
            raise ConnectionError(f"Mooncake's master does not answer (code {min(codes)})")
        return [key for key, code in zip(keys, codes, strict=True) if code]

    def _read(self, keys: list[str]) -> _Objects:
        objects = {}
        for key in keys:
            code = size = self._store.get_size(key)
            if size > 0:
                objects[key] = memoryview(bytearray(size))
                with self._registered(objects[key]) as address:
                    code = self._store.get_into(key, address, size)
            if code < 0 or code != size:
                raise OSError(f"Mooncake cannot read the old {key} (code {code}); try again")
        return objects

    def _require_room(self, new: _Objects, old: _Objects) -> None:
        """An object of another size is freed before its successor is allocated."""
        sizes = [len(data) for key, data in new.items() if len(data) > len(old.get(key, b""))]
        if sizes:
            keys = [f"sglang-compat-room/{uuid.uuid4().hex}" for _ in sizes]
            codes = self._store.batch_put_session_start(keys, sizes, self._placement)
            self._store.batch_put_session_revoke(keys)
            _require_success(min(codes))

    def _put(self, objects: _Objects) -> None:
        """An upsert, since a put to a key of a dead writer succeeds and writes nothing."""
        with ExitStack() as stack:
            addresses = [stack.enter_context(self._registered(data)) for data in objects.values()]
            sizes = [len(data) for data in objects.values()]
            codes = self._store.batch_upsert_from(list(objects), addresses, sizes, self._placement)
        _require_success(min(codes))
        if lacking := objects.keys() - self._existing(list(objects)):
            raise OSError(f"Mooncake accepted {min(lacking)}, and does not have it; try again")

    def _roll_back_until_done(self, new: _Objects, old: _Objects) -> None:
        """This process may hold the only copy of the old sample, so it does not give up."""
        while True:
            try:
                return self._roll_back(new, old)
            except OSError as error:
                logging.getLogger(__name__).warning("Cannot undo a failed write yet: %s", error)
                time.sleep(_RETRY_SECONDS)

    def _roll_back(self, new: _Objects, old: _Objects) -> None:
        found = self._read(self._existing(list(new)))
        has_other_writer = any(data not in (new[key], old.get(key)) for key, data in found.items())
        if found == new or has_other_writer:  # a retry on another server may have stored it
            return
        for key in found.keys() - old.keys():
            if code := self._store.remove(key, force=True):
                raise OSError(f"Mooncake cannot remove {key} (code {code})")
        if changed := {key: data for key, data in old.items() if found.get(key) != data}:
            self._put(changed)

    @contextmanager
    def _registered(self, data: memoryview) -> Iterator[int]:
        address = ctypes.addressof(ctypes.c_char.from_buffer(data))
        if code := self._store.register_buffer(address, len(data)):
            raise OSError(f"Mooncake cannot register {len(data)} bytes (code {code})")
        try:
            yield address
        finally:
            self._store.unregister_buffer(address)


def _require_success(code: int) -> None:
    if code:
        raise OSError(f"Mooncake refused the write (code {code}); is it full?")
