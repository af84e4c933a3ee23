"""A Mooncake store, with one object of raw bytes for each tensor, as SpecForge reads them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from ..._base.errors import refusal
from ..sample import Sample

if TYPE_CHECKING:
    import torch

_GIB = 1 << 30


class MooncakeSink:
    def __init__(self, env: Mapping[str, str]) -> None:
        from mooncake import store

        self._module = store
        self._options = {
            "local_hostname": env.get("MOONCAKE_LOCAL_HOSTNAME", "localhost"),
            "metadata_server": env.get(
                "MOONCAKE_METADATA_SERVER", "http://localhost:8080/metadata"
            ),
            "global_segment_size": _size(env, "MOONCAKE_GLOBAL_SEGMENT_SIZE"),
            "local_buffer_size": _size(env, "MOONCAKE_LOCAL_BUFFER_SIZE"),
            "protocol": env.get("MOONCAKE_PROTOCOL", "tcp"),
            "rdma_devices": env.get("MOONCAKE_RDMA_DEVICES", ""),
            "master_server_addr": env.get("MOONCAKE_MASTER_SERVER_ADDR", "localhost:50051"),
        }
        self._placement = store.ReplicateConfig()
        self._placement.replica_num = 1
        self._placement.with_hard_pin = True  # the trainer deletes; nothing may be evicted
        self._store: Any = None

    def write(self, sample: Sample, replace: bool) -> None:
        store, keys = self._connected(), _keys(sample)
        if replace:
            self.discard(sample)
        # Mooncake answers a put to an existing key with success, and keeps the old bytes.
        exists = store.batch_is_exist(keys)
        if min(exists) < 0:
            raise ConnectionError(f"Mooncake's master does not answer (code {min(exists)})")
        if any(exists):
            raise FileExistsError(
                "a sample with this name exists; use another name, or set replace"
            )
        try:
            codes = self._put(keys, list(sample.tensors.values()))
            if any(codes):
                raise OSError(f"Mooncake refused the write (code {min(codes)}); is it full?")
        except BaseException:
            self.discard(sample)
            raise

    def discard(self, sample: Sample) -> None:
        for key in _keys(sample):
            self._store.remove(key, force=True)

    def _put(self, keys: list[str], tensors: list[torch.Tensor]) -> list[int]:
        pointers, sizes = [t.data_ptr() for t in tensors], [t.nbytes for t in tensors]
        with ExitStack() as registered:
            for pointer, size in zip(pointers, sizes, strict=True):
                if code := self._store.register_buffer(pointer, size):
                    raise OSError(f"Mooncake cannot register {size} bytes (code {code})")
                registered.callback(self._store.unregister_buffer, pointer)
            return list(self._store.batch_put_from(keys, pointers, sizes, self._placement))

    def _connected(self) -> Any:
        """At the first write, since a trainer may start its master after the server."""
        if self._store is None:
            store = self._module.MooncakeDistributedStore()
            if code := store.setup(**self._options):
                master = self._options["master_server_addr"]
                raise ConnectionError(f"cannot connect to Mooncake at {master} (code {code})")
            self._store = store
        return self._store


def _keys(sample: Sample) -> list[str]:
    if sample.store_id is None:
        raise ValueError("the Mooncake sink needs a store_id")
    return [f"{sample.store_id}/{sample.sample_id}/g{sample.gen}/{name}" for name in sample.tensors]


def _size(env: Mapping[str, str], name: str) -> int:
    text = env.get(name, str(_GIB))
    if not text.isdecimal():
        raise refusal("invalid", name, f"{name}={text} must be a number of bytes.")
    return int(text)
