"""`connect` and `connect_async`. They are here since a server may turn out to capture."""

from __future__ import annotations

import os

from .._base.errors import refusal
from .._client import waiting
from .._client.connection import connection_to
from .._client.core import Peer
from .._client.identity import optional_info, version_at
from .._client.server import AsyncServer, Server
from .._client.sockets import allow_many_sockets
from .._client.transport import Engine
from .._client.updates.loads import CheckpointChoice
from .._options import source_release
from .._releases import ReleaseLike, get_release
from .server import CaptureServer
from .spec import FIELD, INFO_ROUTE


def connect(
    url: str | Engine,
    *,
    api_key: str | None = None,
    admin_api_key: str | None = None,
    timeout: float = 600,
    checkpoint: CheckpointChoice = None,
    written_for: ReleaseLike | None = None,
) -> Server:
    """A running server of any release, or an `Engine` in this process, which needs no key.

    It is a `CaptureServer` if it captures hidden states. `timeout` is in seconds, for each call.
    `written_for` is the release whose fields your code expects. A URL needs no SGLang installed.

    On a server that this library did not start, new weights are checked against its checkpoint.
    If you cannot read that from here, give a folder or a hub id as `checkpoint`, or False to send
    weights unchecked.
    """
    peer = waiting.run(_peer_at(url, api_key, admin_api_key, timeout, checkpoint, written_for))
    return CaptureServer(peer) if peer.own_generate_fields else Server(peer)


async def connect_async(
    url: str | Engine,
    *,
    api_key: str | None = None,
    admin_api_key: str | None = None,
    timeout: float = 600,
    checkpoint: CheckpointChoice = None,
    written_for: ReleaseLike | None = None,
) -> AsyncServer:
    """As `connect`, for asyncio."""
    allow_many_sockets()
    peer = await _peer_at(url, api_key, admin_api_key, timeout, checkpoint, written_for)
    return AsyncServer(peer)


async def _peer_at(
    url: str | Engine,
    api_key: str | None,
    admin_api_key: str | None,
    timeout: float,
    checkpoint: CheckpointChoice,
    written_for: ReleaseLike | None,
) -> Peer:
    if not (
        checkpoint is None or checkpoint is False or isinstance(checkpoint, (str, os.PathLike))
    ):
        raise refusal("invalid", "checkpoint", "checkpoint must be a folder, a hub id or False.")
    if isinstance(url, Engine):
        from .._serving.in_process import peer_of

        peer = peer_of(url, timeout)
        if hasattr(url, "sglang_compat_middleware"):  # it is from `target_engine`
            peer.own_generate_fields = (FIELD,)
    else:
        connection = connection_to(url, timeout, api_key, admin_api_key)
        peer = Peer(connection, await version_at(connection))
        if "wire_version" in await optional_info(connection, INFO_ROUTE):
            peer.own_generate_fields = (FIELD,)
    peer.checkpoint = checkpoint
    if written_for is not None:
        peer.written_for = str(source_release(written_for, get_release(peer.version)).version)
    return peer
