"""`Server` and `connect`: SGLang's HTTP calls, the same on every release."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._errors import CompatError, ServerError, refusal, server_error, warn
from .._redaction import REDACTED, is_secret, scrub, secrets_in
from .._releases import catalogue, get_release, routes
from . import weights
from .capture.messages import INFO_ROUTE, WIRE_VERSION
from .connection import Connection, checked_timeout
from .requests import Requests
from .updates import BEGIN, FROM_DISK, PARTLY_CHANGED, WeightUpdate

if TYPE_CHECKING:
    import torch

    from .._target.target import Capture
    from .process.handle import ServerProcess

_RETRY_SECONDS = 0.2


def connect(
    url: str,
    *,
    api_key: str | None = None,
    admin_api_key: str | None = None,
    timeout: float = 600,
) -> Server:
    """A running server of any release. `timeout` is in seconds, for each call."""
    connection = Connection(url, timeout, api_key, admin_api_key)
    try:
        info = connection.call("GET", "/server_info")
    except ServerError as error:
        if error.status != 404:
            raise
        info = connection.call("GET", "/get_server_info")
    version = info.get("version") if isinstance(info, dict) else None
    if not isinstance(version, str):
        text = f"{connection.url} reports no SGLang version. Give a server's URL, not a router's."
        raise server_error(text, route="/server_info", status=200)
    return Server(connection, version)


class Server:
    """An SGLang server. Get one from `launch` or `connect`.

    Keyword `fields` are those of SGLang's request. One that the release lacks is refused.
    """

    def __init__(
        self, connection: Connection, version: str, process: ServerProcess | None = None
    ) -> None:
        self.version = version
        self._connection, self._process = connection, process
        self._release = get_release(version)
        is_published = version in catalogue.positions()
        self._requests = Requests(
            self._release, is_published, self._schema, lambda: self._capture_info is not None
        )
        self._is_closed = False
        self._update: WeightUpdate | None = None
        self._update_lock = threading.RLock()

    @property
    def url(self) -> str:
        return self._connection.url

    @property
    def api_key(self) -> str | None:
        return self._connection.api_key

    @property
    def admin_api_key(self) -> str | None:
        return self._connection.admin_api_key

    @property
    def timeout(self) -> float:
        """The seconds that a call waits for the server."""
        return self._connection.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        self._connection.timeout = checked_timeout(seconds)

    def request(
        self,
        route: str,
        payload: Any = None,
        *,
        method: str | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Call any route, with the method and the key that it takes on this release."""
        with self._reachable():
            method, target, body, as_admin = self._requests.build(route, payload, method)
            try:
                return self._connection.call(
                    method, target, body, as_admin=as_admin, timeout=timeout
                )
            except ServerError as error:
                if error.status == 404 and error.route and self._requests.lacks(error.route):
                    raise self._requests.missing_route(error.route) from None
                raise

    def info(self) -> dict[str, Any]:
        """The server's options and state, without the keys that most releases include."""
        info = self._read_info("server_info")
        safe: dict[str, Any] = _without_secrets(info, secrets_in(info))
        return safe

    def weight_version(self) -> str | None:
        version: str | None = self._read_info("model_info").get("weight_version")
        return version

    def generate(self, **fields: Any) -> Any:
        if fields.get("stream"):
            message = "generate returns whole replies. To stream, call the server's URL yourself."
            raise refusal("unsupported", "stream", message)
        return self.request("/generate", fields)

    def flush_cache(self, timeout: float = 0) -> None:
        """SGLang refuses while requests run. `timeout` is the seconds to wait for them."""
        deadline = time.monotonic() + (timeout and checked_timeout(timeout))
        while True:
            try:
                self.request("/flush_cache")
                return
            except ServerError as error:
                if error.status != 400 or time.monotonic() >= deadline:
                    raise
            time.sleep(_RETRY_SECONDS)

    def pause_generation(self, **fields: Any) -> Any:
        route = "/pause_generation"
        if fields.get("mode") == "abort" and not self._requests.has_field(route, "mode"):
            del fields["mode"]  # that is what a release without modes does
        return self.request(route, fields)

    def continue_generation(self, **fields: Any) -> Any:
        return self.request("/continue_generation", fields)

    def abort_request(self, rid: str | None = None, **fields: Any) -> Any:
        if not rid and not fields.get("abort_all"):
            raise refusal("invalid", "rid", "Give the rid of a request, or abort_all=True.")
        return self.request("/abort_request", {"rid": rid or "", **fields})

    def release_memory_occupation(self, tags: Sequence[str] | None = None, **fields: Any) -> Any:
        return self.request("/release_memory_occupation", {"tags": tags, **fields})

    def resume_memory_occupation(self, tags: Sequence[str] | None = None, **fields: Any) -> Any:
        return self.request("/resume_memory_occupation", {"tags": tags, **fields})

    def init_weights_update_group(
        self,
        master_address: str,
        master_port: int,
        rank_offset: int,
        world_size: int,
        group_name: str = "weight_update_group",
        backend: str = "nccl",
        **fields: Any,
    ) -> Any:
        """Returns when every rank has joined, so the sender joins from another thread."""
        group = {
            "master_address": master_address,
            "master_port": master_port,
            "rank_offset": rank_offset,
            "world_size": world_size,
            "group_name": group_name,
            "backend": backend,
        }
        return self.request("/init_weights_update_group", {**group, **fields})

    @contextmanager
    def weight_update(self, version: str | int | None = None, **fields: Any) -> Iterator[None]:
        """Several calls as one update. `version` is set only if all of them succeed."""
        with self._updating(version, fields, begins=True):
            yield

    def update_weights_from_disk(self, model_path: str | os.PathLike[str], **fields: Any) -> Any:
        path = os.fspath(model_path)
        # Most releases crash on a path that they cannot read.
        if self._process is not None and os.path.isabs(path) and not os.path.exists(path):
            message = f"{path} does not exist. Give the folder that holds the new weights."
            raise refusal("invalid", "model_path", message)
        if fields.get("flush_cache") is True and not self._requests.has_field(
            FROM_DISK, "flush_cache"
        ):
            del fields["flush_cache"]  # a release without the field always flushes
        return self._load(FROM_DISK, {"model_path": path, **fields})

    def update_weights_from_tensor(
        self, named_tensors: weights.NamedTensors | None = None, **fields: Any
    ) -> Any:
        """Whole tensors under their checkpoint names, or SGLang's `serialized_named_tensors`."""
        if (named_tensors is None) == ("serialized_named_tensors" not in fields):
            message = "Give named_tensors or serialized_named_tensors, and not both."
            raise refusal("invalid", "named_tensors", message)
        self._refuse_replicas("update_weights_from_tensor")
        if named_tensors is not None:
            pairs = weights.as_pairs(named_tensors)
            self._check_names([name for name, _ in pairs], fields)
            ranks = self._setup["tp_size"] * self._setup.get("pp_size", 1)
            fields["serialized_named_tensors"] = [weights.serialised(pairs)] * ranks
        return self._load("/update_weights_from_tensor", fields)

    def update_weights_from_distributed(
        self,
        names: Sequence[str],
        dtypes: Sequence[Any],
        shapes: Sequence[Sequence[int]],
        group_name: str = "weight_update_group",
        **fields: Any,
    ) -> Any:
        """Returns when the tensors have arrived, so rank 0 broadcasts them meanwhile."""
        tensors = weights.described(names, dtypes, shapes)
        self._refuse_replicas("update_weights_from_distributed")
        self._check_names(names, fields)
        payload = {**tensors, "group_name": group_name, **fields}
        return self._load("/update_weights_from_distributed", payload)

    @property
    def layers(self) -> list[int]:
        """Of a capture server. Layer `k` is the output of decoder layer `k`."""
        return list(self._description["layers"])

    @property
    def serving_layers(self) -> list[int]:
        """The ids for the draft's config, with which the server's release captures `layers`."""
        if self._description["serving_layers"] is None:
            raise refusal("unsupported", "layers", self._description["serving_problem"])
        return list(self._description["serving_layers"])

    def capture(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        *,
        pixel_values: torch.Tensor | None = None,
        image_grid_thw: torch.Tensor | None = None,
    ) -> Capture:
        """As `Target.capture`, on the CPU and without logits."""
        from .capture.client import capture

        with self._reachable():
            batch = (input_ids, attention_mask, pixel_values, image_grid_thw)
            return capture(self._connection, self._description, *batch)

    def store(
        self,
        names: Sequence[str],
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        *,
        store_id: str | None = None,
        replace: bool = False,
    ) -> None:
        """Capture each row into the server's sink, as a sample with that name."""
        from .capture.client import store

        shared = {"store_id": store_id, "replace": replace}
        with self._reachable():
            store(self._connection, self._description, names, input_ids, attention_mask, shared)

    def close(self) -> None:
        """End a launched server's processes. A server from `connect` keeps running."""
        self._is_closed = True
        if self._process is not None:
            self._process.stop()

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Server({self.url!r}, version={self.version!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Server, (self._connection, self.version)

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        """If a launched server has stopped, its log says more than the failed call does."""
        if self._is_closed:
            raise server_error("This Server is closed. Launch or connect again.")
        try:
            yield
        except ServerError as error:
            if self._process is not None and (stopped := self._process.explain(error)):
                raise stopped from error.__cause__
            raise

    @cached_property
    def _capture_info(self) -> dict[str, Any] | None:
        try:
            with self._reachable():
                info: dict[str, Any] = self._connection.call("GET", INFO_ROUTE)
        except ServerError as error:
            if error.status != 404:
                raise
            return None
        return info

    @property
    def _description(self) -> dict[str, Any]:
        if self._capture_info is None:
            message = (
                f"The server at {self.url} does not capture hidden states. Start it with "
                "launch_target, or with `sglang-compat serve --enable-spec-capture`."
            )
            raise refusal("unsupported", "capture", message)
        if self._capture_info["wire_version"] != WIRE_VERSION:
            message = "The server has a newer sglang-compat than this process. Upgrade it here."
            raise refusal("unsupported", "capture", message)
        return self._capture_info

    def _schema(self) -> Any:
        return self._connection.call("GET", "/openapi.json")

    def _read_info(self, name: str) -> dict[str, Any]:
        is_current = f"/{name}" in routes.routes_of(self._release.basis)
        info: dict[str, Any] = self.request(f"/{name}" if is_current else f"/get_{name}")
        return info

    @cached_property
    def _setup(self) -> dict[str, Any]:
        """For what cannot change while the server runs."""
        return self.info()

    @cached_property
    def _checkpoint_names(self) -> frozenset[str]:
        return weights.names_in_checkpoint(self._setup.get("model_path"))

    def _check_names(self, names: Sequence[str], fields: Mapping[str, Any]) -> None:
        if fields.get("load_format") is None:
            weights.warn_of_unknown_names(names, self._checkpoint_names)

    def _refuse_replicas(self, call: str) -> None:
        """SGLang answers 500, with no reason."""
        if (self._setup.get("dp_size") or 1) > 1 and not self._setup.get("enable_dp_attention"):
            message = (
                f"SGLang has no {call} for a server with dp_size above 1. "
                "Update from disk, or start one server for each replica."
            )
            raise refusal("unsupported", "dp_size", message)

    def _load(self, route: str, fields: dict[str, Any]) -> Any:
        with self._reachable():
            self._requests.build(route, fields, None)  # a refusal must not open a session
        update = self._update
        if update is not None and update.is_shared:
            return update.load(route, fields)
        with self._updating(fields.pop("weight_version", None), {}, begins=False) as update:
            return update.load(route, fields)

    @contextmanager
    def _updating(
        self, version: str | int | None, fields: dict[str, Any], *, begins: bool
    ) -> Iterator[WeightUpdate]:
        with self._update_lock:
            if self._update is not None:
                message = "A weight_update() is already open. They cannot be nested."
                raise refusal("invalid", "weight_update", message)
            update = WeightUpdate(self.request, self._session_fields(fields), is_shared=begins)
            self._update = update
            try:
                if begins:
                    update.begin()
                yield update
                update.finish(None if version is None else str(version))
            except BaseException as error:
                update.abandon()
                if update.may_have_changed and not isinstance(error, ServerError):
                    _add_note(error, PARTLY_CHANGED)
                raise
            finally:
                self._update = None

    def _session_fields(self, fields: dict[str, Any]) -> dict[str, Any] | None:
        with self._reachable():
            has_sessions = self._requests.has_route(BEGIN)
        if has_sessions:
            return fields
        if fields:
            raise self._no_sessions(fields)
        return None

    def _no_sessions(self, fields: Mapping[str, Any]) -> CompatError:
        names, having = ", ".join(fields), catalogue.spans(routes.releases_with_route(BEGIN))
        message = f"weight_update takes no {names} on {self._release}. That needs {having}."
        return refusal("unsupported", next(iter(fields)), message)


def _add_note(error: BaseException, note: str) -> None:
    if hasattr(error, "add_note"):
        error.add_note(note)
    else:  # Python 3.10
        warn(note)


def _without_secrets(value: Any, secrets: list[str]) -> Any:
    """They also stand in each scheduler's state, and in the launch command."""
    if isinstance(value, list):
        return [_without_secrets(item, secrets) for item in value]
    if not isinstance(value, dict):
        return value
    safe = {name: _without_secrets(item, secrets) for name, item in value.items()}
    for name, item in value.items():
        if isinstance(item, str) and item and is_secret(name):
            safe[name] = REDACTED
        elif isinstance(item, str) and name == "launch_command":
            safe[name] = scrub(item, secrets)
    return safe
