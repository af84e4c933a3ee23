"""A Mooncake store, with one object of raw bytes for each tensor, as SpecForge reads them.

Mooncake's client runs in a process of its own. It holds the GIL while it connects, so in the
scheduler's process a master that hangs would stop every request.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from multiprocessing import Pipe

from ..._base.errors import refusal
from ..sample import Sample, bytes_of
from . import mooncake_client
from .mooncake_client import IS_LATE, Options

_GIB = 1 << 30
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    f"from {mooncake_client.__name__} import main; main(*map(int, sys.argv[1:3]))"
)


class MooncakeSink:
    threads = 1

    def __init__(self, env: Mapping[str, str]) -> None:
        self._options: Options = {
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
        # Every sample passes through the same pages. New ones would cost more than the copy.
        self._memory = os.fdopen(os.memfd_create("sample"), "wb")
        self._start_client()

    def write(self, sample: Sample, replace: bool, is_late: Callable[[], bool]) -> None:
        tensors = sample.tensors.values()
        sizes = dict(zip(_keys(sample), (tensor.nbytes for tensor in tensors), strict=True))
        if not all(sizes.values()):
            raise ValueError("Mooncake cannot store an empty tensor; leave it out")
        self._memory.seek(0)
        for tensor in tensors:
            self._memory.write(bytes_of(tensor))
        self._memory.flush()
        if self._client.poll() is not None:
            self._start_client()
        self._ask((sizes, replace), is_late)

    def _start_client(self) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            files = (theirs.fileno(), self._memory.fileno())
            command = [sys.executable, "-c", _BOOTSTRAP, *map(str, files), *sys.path]
            self._client = subprocess.Popen(command, pass_fds=files)
        self._ask(self._options, is_late=lambda: False)

    def _ask(self, request: object, is_late: Callable[[], bool]) -> None:
        try:
            self._pipe.send(request)
            while (reply := self._pipe.recv()) == IS_LATE:
                self._pipe.send(is_late())
        except (EOFError, ConnectionError):
            message = f"Mooncake's client ended with status {self._client.wait()}; see the log"
            raise ConnectionError(message) from None
        if reply is not None:
            raise reply


def _keys(sample: Sample) -> list[str]:
    if sample.store_id is None:
        raise ValueError("the Mooncake sink needs a store_id")
    return [f"{sample.store_id}/{sample.sample_id}/g{sample.gen}/{name}" for name in sample.tensors]


def _size(env: Mapping[str, str], name: str) -> int:
    text = env.get(name, str(_GIB))
    if not text.isdecimal():
        raise refusal("invalid", name, f"{name}={text} must be a number of bytes.")
    return int(text)
