"""`launch`: SGLang's own HTTP server, in a child process."""

from __future__ import annotations

import multiprocessing
import os
import time
from collections.abc import Iterable, Mapping
from typing import TypeVar

from .._base.errors import ServerError, refusal
from .._client import waiting
from .._client.connection import Connection, checked_timeout, connection_to
from .._client.core import Peer
from .._client.server import Server
from .._options import passthrough_names
from .._releases import ReleaseLike, get_release
from .._runtime import environment
from . import ports
from .options import (
    GRPC_ONLY,
    admin_key_for,
    check_extension,
    check_options,
    given_admin_key,
    plan_server,
)
from .process.handle import ServerProcess
from .process.plan import ServerPlan

_POLL_SECONDS = 0.1
_CALL_SECONDS = 600
# SGLang's own health check gives up after 20 s. A server that has died is noticed at once.
_HEALTH_SECONDS = 30

Client = TypeVar("Client", bound=Server)


def launch(
    model_path: str | os.PathLike[str] | None = None,
    *,
    timeout: float = 600,
    written_for: ReleaseLike | None = None,
    passthrough: Iterable[str] = (),
    strict: bool = True,
    worker_extension: str | type | None = None,
    **options: object,
) -> Server:
    """Start SGLang's HTTP server in a child process, and return when it can generate.

    It listens on 127.0.0.1 and a free port, unless you give `host` and `port`. Its log goes to
    your standard error, without the keys. Your process does not import SGLang, and keeps its
    `os.environ`. If updates or a worker extension need an admin key and you give none, the server
    gets a random one. A router needs that one neither for `/flush_cache` nor for `/abort_request`.

    The whole server stops when you call `close()`, when your process dies, or when one of its
    schedulers dies. For several nodes, call `launch` on each, with its `node_rank`. Only node 0
    accepts requests.

    Args:
        timeout: The seconds to wait for the start.
        written_for: The release that your options and requests were written for.
        worker_extension: A class, or its "module:Class". See `Worker`.
        options: SGLang's options, in the spelling of any release.

    Raises:
        ServerError: The server did not start. The message has the errors from its log.
    """
    seconds = checked_timeout(timeout)
    given = options if model_path is None else {**options, "model_path": model_path}
    patched = passthrough_names(passthrough)  # it is used twice, and may be an iterator
    result = environment.prepare(given, written_for, patched, strict)
    plan = plan_server(result.kwargs, written_for, patched, strict, worker_extension)
    return start(plan, result.env, seconds, Server)


def start(plan: ServerPlan, env: Mapping[str, str], timeout: float, client: type[Client]) -> Client:
    release, options = get_release(), dict(plan.options)
    check_options(options, release)
    for name in GRPC_ONLY:
        if options.get(name):
            message = f"launch needs HTTP, and {name} turns it off. Use `sglang-compat serve`."
            raise refusal("unsupported", name, message)
    if admin_key := admin_key_for(options, env, release, bool(plan.layer.worker_extension)):
        plan = plan._replace(made_admin_key=not given_admin_key(options, env, release))
        options["admin_api_key"] = admin_key
    check_extension(plan.layer, options, env)
    host = (options.get("host") or "127.0.0.1").strip("[]")
    certificate = options.get("ssl_certfile")
    with ports.reserved(host, options.get("port") or 0) as port:
        options.update(host=host, port=port)
        # The other nodes only answer health checks, and never over TLS.
        uses_tls = bool(certificate) and not options.get("node_rank")
        url = ports.url_of(host, port, uses_tls)
        connection = connection_to(
            url, _CALL_SECONDS, options.get("api_key"), admin_key, certificate
        )
        peer = Peer(connection, str(release.version), written_for=plan.layer.written_for)
        authkey = bytes(multiprocessing.current_process().authkey)
        process = ServerProcess(plan._replace(options=options, authkey=authkey), env)
        try:
            _wait_until_ready(connection, process, timeout)
            if ports.is_used_by_another_program(port, process.pid):
                raise ports.in_use_error(host, port)
            return client(peer, process)
        except BaseException:
            process.stop()
            raise


def _wait_until_ready(connection: Connection, process: ServerProcess, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    route = "/health_generate"
    # No key: health routes need none, and another program may be the one that answers.
    anonymous = Connection(connection.transport, connection.url, timeout)
    while not process.has_stopped(within=_POLL_SECONDS):
        left = deadline - time.monotonic()
        if left <= 0:
            summary = f"The server was not ready within {timeout:g} s. Give a longer timeout."
            raise process.stop_for_timeout(summary)
        try:
            waiting.run(anonymous.get(route, min(left, _HEALTH_SECONDS)))
            return
        except ServerError as error:
            if error.status == 404:  # an encoder does not generate
                route = "/health"
    raise process.failure("The server did not start")
