"""The address of a launched server."""

from __future__ import annotations

import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from .._base.errors import ServerError

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}


@contextmanager
def reserved(host: str, port: int) -> Iterator[int]:
    """Holds the port, or a free one for 0, through the minutes that SGLang takes to listen.

    A socket that is bound and does not listen lets the server bind too, and keeps the kernel
    from giving the port to anyone else.
    """
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            holder.bind((host, port))
        except (OSError, OverflowError) as error:
            if getattr(error, "errno", None) == errno.EADDRINUSE:
                raise in_use_error(host, port) from None
            text = f"Cannot listen on {host}, port {port}: {error}. Give another host or port."
            raise ServerError(text) from None
        yield holder.getsockname()[1]


def in_use_error(host: str, port: int) -> ServerError:
    return ServerError(
        f"Port {port} on {host} is already in use. Stop the program that uses it, or omit "
        "port to get a free one."
    )


def url_of(host: str, port: int, uses_tls: bool) -> str:
    name = _LOOPBACK_FOR.get(host, host)
    if ":" in name:  # IPv6
        name = f"[{name}]"
    scheme = "https" if uses_tls else "http"
    return f"{scheme}://{name}:{port}"


def is_used_by_another_program(port: int, ancestor: int) -> bool:
    """Whether only other programs listen on the port. They may have started after us."""
    import psutil  # SGLang requires it

    try:
        ours = {child.pid for child in psutil.Process(ancestor).children(recursive=True)}
        sockets = psutil.net_connections("tcp")
    except (psutil.Error, OSError):
        return False
    owners = {s.pid for s in sockets if s.status == psutil.CONN_LISTEN and s.laddr[1:] == (port,)}
    return bool(owners) and owners.isdisjoint(ours)
