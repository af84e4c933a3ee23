"""What carries a call: sockets to a server, or function calls to an engine."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, Protocol, runtime_checkable

from .waiting import Result, Work


@runtime_checkable
class Engine(Protocol):
    """An `sglang.Engine`."""

    tokenizer_manager: object


class Head(NamedTuple):
    status: int
    headers: Mapping[str, str]  # to be asked with names in lower case


class Exchange(Protocol):
    """One request and its reply. A failure to carry them raises `OSError`."""

    async def start(self, method: str, target: str, headers: dict[str, str], body: bytes) -> Head:
        """Sends the request once. It is never repeated or redirected."""

    async def read(self) -> bytes:
        """The next piece of the reply's body. It is empty at the end."""

    async def close(self) -> None:
        """If the reply is not complete, the server sees that its client has left."""


class Transport(Protocol):
    def exchange(self) -> Exchange: ...

    async def run(self, work: Work[Result]) -> Result:
        """Runs `work` on the event loop that the methods of an exchange need."""
