"""`Server`: SGLang's HTTP calls, the same on every release."""

from __future__ import annotations

import os
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol, get_args, overload

from .._base.errors import RequestRefusedError, ServerError, refusal
from .._base.redaction import without_keys
from .._releases import catalogue, changes, get_release, routes
from .connection import Connection, checked_timeout
from .fields import (
    AbortFields,
    BroadcastFields,
    ContinueFields,
    ControlFields,
    ControlReply,
    DiskFields,
    GenerateFields,
    GenerateReply,
    HttpMethod,
    MemoryTag,
    PauseMode,
    SessionFields,
    TensorFields,
    UpdateFields,
)
from .requests import MEDIA_FIELDS, Requests, check_token_ids
from .updates.controls import StockControls, require_memory_saver
from .updates.loads import CheckpointChoice, Fields, Load, Loads
from .updates.payloads import NamedTensors
from .updates.stock import BEGIN, StockUpdates
from .updates.with_layer import LAYER_ROUTE, STEP_QUERY, STEP_ROUTE, LayerUpdates, Step, StepReply

if TYPE_CHECKING:
    import torch
    from typing_extensions import Self, Unpack

_RETRY_SECONDS = 0.2
_TRIES_OF_INFO = 8


class OwnedProcess(Protocol):
    """The processes of a server that this program launched."""

    def stop(self) -> None: ...
    def explain(self, error: ServerError) -> ServerError | None: ...


def version_at(connection: Connection) -> str:
    info = _first_info(connection)
    version = info.get("version") if isinstance(info, dict) else None
    if not isinstance(version, str):
        text = f"{connection.url} reports no SGLang version. Use a server's URL, not a router's."
        raise ServerError(text, route="/server_info", status=200)
    if version.startswith("0.0.0"):
        message = (
            f"{connection.url} reports the version {version}, as a build without git tags does. "
            "Build SGLang with its tags, or set SETUPTOOLS_SCM_PRETEND_VERSION for the build."
        )
        raise refusal("unsupported", "release", message)
    return version


def _first_info(connection: Connection) -> object:
    """The release is not known yet, so both names of the route are tried."""
    for route in ("/server_info", "/get_server_info"):
        try:
            return _with_retries(partial(connection.call, "GET", route))
        except ServerError as error:
            if error.status != 404:
                raise
            reply = error.message
    text = (
        f"{connection.url} has no route /server_info. Give the address of an SGLang server, "
        "without a path such as /v1."
    )
    raise ServerError(text, route=route, status=404, message=reply)


def _with_retries(read: Callable[[], object]) -> object:
    """A stock server before 0.5.16 answers 500 if several clients ask for its state at once."""
    for _ in range(_TRIES_OF_INFO - 1):
        try:
            return read()
        except RequestRefusedError as error:
            if error.status != 500:
                raise
        time.sleep(random.uniform(0, _RETRY_SECONDS))
    return read()


class Server:
    """An SGLang server. Get one from `launch` or `connect`.

    Keyword `fields` are those of SGLang's request. One that the release lacks raises
    `UnsupportedError`, before anything is sent. A call that fails raises a `ServerError`.
    """

    _OWN_GENERATE_FIELDS: tuple[str, ...] = ()  # those that a subclass's server adds to SGLang's

    def __init__(
        self,
        connection: Connection,
        version: str,
        process: OwnedProcess | None = None,
        checkpoint: CheckpointChoice = None,
    ) -> None:
        self.version = version
        self._connection, self._process = connection, process
        self._release = get_release(version)
        is_published = version in catalogue.positions()
        self._requests = Requests(
            self._release, is_published, self._schema, self._OWN_GENERATE_FIELDS
        )
        self._is_closed = False
        self._checkpoint = checkpoint
        self._loads = Loads(self._requests, self.info, lambda: self._has_layer, checkpoint)
        self._controls = StockControls(self._control, self._has_sessions, lambda: self.timeout)
        self._stock_updates = StockUpdates(self._controls)
        self._layer_updates = LayerUpdates(self._control, self._send_step)
        self._released: set[MemoryTag] = set()  # by this client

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
        payload: object = None,
        *,
        method: HttpMethod | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Call any route, with the method and the key that it takes on this release."""
        with self._checked_call():
            verb, target, body, as_admin = self._requests.build(route, payload, method)
            try:
                return self._connection.call(verb, target, body, as_admin=as_admin, timeout=timeout)
            except ServerError as error:
                if error.status == 404 and error.route and self._requests.lacks(error.route):
                    raise self._requests.missing_route(error.route) from None
                if error.status in (400, 500) and error.route == "/generate":
                    self._requests.refuse_unknown_sampling(body)
                raise

    def info(self) -> dict[str, Any]:
        """The server's options and state, with its API keys hidden."""
        info = self._read_info("server_info")
        if "weight_version" in info:  # some releases report the one that they started with
            info["weight_version"] = self.weight_version()
        return without_keys(info)

    def weight_version(self) -> str | None:
        """The version that the last complete weight update set."""
        version: str | None = self._read_info("model_info").get("weight_version")
        return version

    @overload
    def generate(
        self, *, text: str, input_ids: None = None, **fields: Unpack[GenerateFields]
    ) -> GenerateReply: ...
    @overload
    def generate(
        self, *, text: list[str], input_ids: None = None, **fields: Unpack[GenerateFields]
    ) -> list[GenerateReply]: ...
    @overload
    def generate(
        self, *, input_ids: Sequence[int], text: None = None, **fields: Unpack[GenerateFields]
    ) -> GenerateReply: ...
    @overload
    def generate(
        self,
        *,
        input_ids: Sequence[Sequence[int]],
        text: None = None,
        **fields: Unpack[GenerateFields],
    ) -> list[GenerateReply]: ...
    @overload
    def generate(
        self,
        *,
        input_ids: object = None,
        text: str | list[str] | None = None,
        **fields: Unpack[GenerateFields],
    ) -> GenerateReply | list[GenerateReply]: ...
    def generate(self, **fields: object) -> object:
        """SGLang's reply, unchanged. It is a list for a batch, and also if `n` is above 1."""
        if fields.get("stream"):
            message = "generate does not stream. To stream, send the HTTP request yourself."
            raise refusal("unsupported", "stream", message)
        self._stock_updates.mixed.raise_if_any()
        # A capture server checks each prompt itself, and fails only the bad one.
        if all(fields.get(name) is None for name in (*MEDIA_FIELDS, *self._OWN_GENERATE_FIELDS)):
            ids = fields.get("input_ids")
            check_token_ids("input_ids", ids.tolist() if hasattr(ids, "tolist") else ids)
        return self.request("/generate", fields)

    def flush_cache(self, timeout: float = 0) -> None:
        """SGLang refuses while requests run. `timeout` is the seconds to wait for them."""
        self._controls.flush_cache(checked_timeout(timeout) if timeout else 0)

    def pause_generation(
        self, *, mode: PauseMode | None = None, **fields: Unpack[ControlFields]
    ) -> ControlReply:
        """Hold new requests until `continue_generation`. `mode` is for those that are running.

        "abort", the default, ends them. "retract" frees their cache, and computes it again later.
        "in_place" keeps their cache.
        """
        route = "/pause_generation"
        is_implied = mode == "abort" and not self._requests.has_field(route, "mode")
        reply = self._control(route, fields if not mode or is_implied else {"mode": mode, **fields})
        self._controls.pause_mode = mode or "abort"
        return reply

    def continue_generation(self, **fields: Unpack[ContinueFields]) -> ControlReply:
        """End a pause."""
        self._stock_updates.mixed.raise_if_any()
        reply = self._control("/continue_generation", fields)
        self._controls.pause_mode = None
        return reply

    def abort_request(self, rid: str | None = None, **fields: Unpack[AbortFields]) -> None:
        """End the request `rid`, or every request with `abort_all=True`."""
        if not rid and not fields.get("abort_all"):
            raise refusal("invalid", "rid", "Give the rid of a request, or abort_all=True.")
        self.request("/abort_request", {"rid": rid or "", **fields})

    def release_memory_occupation(
        self, tags: Sequence[MemoryTag] | None = None, **fields: Unpack[ControlFields]
    ) -> None:
        """Free these parts of the GPU's memory, or all. It needs `enable_memory_saver`."""
        wanted = _checked_tags(tags)
        if not self._has_layer:
            require_memory_saver(self.info()["enable_memory_saver"])
            self._controls.wait_until_idle()
        self.request("/release_memory_occupation", {"tags": wanted, **fields})
        self._released.update(wanted or get_args(MemoryTag))

    def resume_memory_occupation(
        self, tags: Sequence[MemoryTag] | None = None, **fields: Unpack[ControlFields]
    ) -> None:
        """Take back the memory that `release_memory_occupation` freed."""
        wanted = _checked_tags(tags)
        if not self._has_layer and self._released:  # SGLang ends on a part that it has not freed
            wanted = sorted(self._released.intersection(wanted or self._released))
            if not wanted:
                return
        self.request("/resume_memory_occupation", {"tags": wanted, **fields})
        self._released.difference_update(wanted or get_args(MemoryTag))

    def init_weights_update_group(
        self,
        master_address: str,
        master_port: int,
        rank_offset: int,
        world_size: int,
        group_name: str = "weight_update_group",
        backend: str = "nccl",
        **fields: Unpack[ControlFields],
    ) -> ControlReply:
        """Returns when every rank has joined, so the sender joins from another thread."""
        group = {
            "master_address": master_address,
            "master_port": master_port,
            "rank_offset": rank_offset,
            "world_size": world_size,
            "group_name": group_name,
            "backend": backend,
        }
        return self._control("/init_weights_update_group", {**group, **fields})

    @contextmanager
    def weight_update(
        self, version: str | int | None = None, **fields: Unpack[SessionFields]
    ) -> Iterator[None]:
        """Several calls as one update. `version` is set only if all of them succeed.

        Running requests finish first, and new ones wait. If the update fails after it has changed
        weights, the server answers no request until those weights are sent again.
        """
        self.begin_weight_update(version, **fields)
        try:
            yield
        except BaseException as error:
            self._updates.cancel(error)
            raise
        self.end_weight_update()

    def begin_weight_update(
        self, version: str | int | None = None, **fields: Unpack[SessionFields]
    ) -> None:
        """The start of `weight_update`, for an actor that gets each step as a call of its own."""
        if fields and not self._has_sessions():
            having = catalogue.spans(routes.releases_with_route(BEGIN))
            message = (
                f"{self._release} has no weight update sessions; they exist in {having}. "
                f"Remove {', '.join(fields)}."
            )
            raise refusal("unsupported", next(iter(fields)), message)
        self._updates.begin(version, dict(fields))

    def end_weight_update(self) -> None:
        """Finish the open update, and set its version. Raises if one of its calls failed."""
        self._updates.end()

    def cancel_weight_update(self) -> None:
        """Close the open update, if there is one, and set no version."""
        self._updates.cancel(None)

    def update_weights_from_disk(
        self, model_path: str | os.PathLike[str], **fields: Unpack[DiskFields]
    ) -> ControlReply:
        """Load a checkpoint that the server can read."""
        return self._load(lambda: self._loads.from_disk(model_path, dict(fields)))

    def update_weights_from_tensor(
        self, named_tensors: NamedTensors | None = None, **fields: Unpack[TensorFields]
    ) -> ControlReply:
        """Whole tensors under their checkpoint names, or SGLang's `serialized_named_tensors`."""
        return self._load(
            lambda: self._loads.from_tensor(named_tensors, dict(fields)),
        )

    def update_weights_from_distributed(
        self,
        names: Sequence[str],
        dtypes: Sequence[torch.dtype | str],
        shapes: Sequence[Sequence[int]],
        group_name: str = "weight_update_group",
        **fields: Unpack[BroadcastFields],
    ) -> ControlReply:
        """Returns when the tensors have arrived, so rank 0 broadcasts them meanwhile."""
        given = {"group_name": group_name, **fields}
        return self._load(
            lambda: self._loads.from_distributed(names, dtypes, shapes, given),
        )

    def update_weights_from_ranks(
        self,
        named_tensors: NamedTensors,
        group: torch.distributed.ProcessGroup | None = None,
        **fields: Unpack[UpdateFields],
    ) -> ControlReply:
        """Every rank of `group` calls this, with the same whole tensors on its own device.

        They reach the server by CUDA IPC or shared memory, so rank `i` must be on the machine and
        the GPU of the server's rank `i`. It returns on all ranks, or raises on all.
        """
        from .updates.ranks import update_from_ranks

        def send(payloads: Callable[[], list[str]]) -> ControlReply:
            def make_load() -> Load:
                return self._loads.from_tensor(
                    None, {"serialized_named_tensors": payloads(), **fields}
                )

            return self._load(make_load)

        return update_from_ranks(named_tensors, group, self._ranks_with_own_payloads, send)

    def close(self) -> None:
        """End a launched server's processes. A server from `connect` keeps running."""
        self._is_closed = True
        if self._process is not None:
            self._process.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.url!r}, version={self.version!r})"

    def __reduce__(self) -> tuple[object, ...]:
        """A copy only connects. It does not own the server's processes."""
        return type(self), (self._connection, self.version, None, self._checkpoint)

    @contextmanager
    def _checked_call(self) -> Iterator[None]:
        """Refuses if closed. If a launched server has stopped, the error gets its log."""
        if self._is_closed:
            raise ServerError("This Server is closed. Launch or connect again.")
        try:
            yield
        except ServerError as error:
            if self._process is not None and (stopped := self._process.explain(error)):
                raise stopped from error.__cause__
            raise

    def _control(self, route: str, fields: Mapping[str, object] | None) -> ControlReply:
        reply: ControlReply = self.request(route, fields)
        return reply

    def _schema(self) -> object:
        return self._connection.call("GET", "/openapi.json")

    def _read_info(self, name: str) -> dict[str, Any]:
        has_new_name = f"/{name}" in routes.routes_of(self._release.basis)
        route = f"/{name}" if has_new_name else f"/get_{name}"
        info = _with_retries(lambda: self.request(route))
        if not isinstance(info, dict):
            text = f"{self.url}{route} did not return SGLang's usual reply. Check the URL."
            raise ServerError(text, route=route, status=200)
        return info

    def _has_sessions(self) -> bool:
        with self._checked_call():
            return self._requests.has_route(BEGIN)

    def _ranks_with_own_payloads(self) -> int:
        if self._loads.stages > 1 and not self._release.has(changes.PAYLOAD_FOR_EACH_STAGE):
            message = (
                f"On {self._release}, every pipeline stage would open the first stage's tensors. "
                "Use update_weights_from_tensor."
            )
            raise refusal("unsupported", "pp_size", message)
        return self._loads.ranks

    @cached_property
    def _has_layer(self) -> bool:
        with self._checked_call():
            return "layer" in self._connection.optional_info(LAYER_ROUTE)

    @property
    def _updates(self) -> LayerUpdates | StockUpdates:
        return self._layer_updates if self._has_layer else self._stock_updates

    def _send_step(self, step: Step, fields: Fields, timeout: float | None = None) -> StepReply:
        with self._checked_call():
            reply: StepReply = self._connection.call(
                "POST", f"{STEP_ROUTE}?{STEP_QUERY}={step}", fields, as_admin=True, timeout=timeout
            )
        return reply

    def _load(self, make_load: Callable[[], Load]) -> ControlReply:
        def checked_load() -> Load:
            with self._checked_call():
                load = make_load()
                self._requests.build(load.route, load.fields, None)  # before a session opens
            return load

        return self._updates.load(checked_load)


def _checked_tags(tags: Sequence[MemoryTag] | None) -> list[MemoryTag] | None:
    """SGLang ignores a tag that it does not know."""
    if tags is None:
        return None
    known = get_args(MemoryTag)
    if isinstance(tags, str) or not set(tags) <= set(known):
        message = f"tags={tags!r} must be a list of {', '.join(known)}."
        raise refusal("invalid", "tags", message)
    return list(tags)
