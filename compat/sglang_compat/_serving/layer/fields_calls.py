"""Lets Python code call an `Engine` and its tokenizer manager as it did on another release."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any

from ..._base.errors import refusal
from ..._client.translation.requests import Translator
from ..._releases import fields as table
from ..._releases import get_release, routes
from ..._releases.symbols import lookup
from ..._runtime.inspection import parameters, wrap_call
from ..._runtime.symbols import sglang
from .gate import Call

_ENGINE = "sglang.srt.entrypoints.engine.Engine"

Keywords = dict[str, object]
# Fields that the release's request has, and that the running method of `Engine` does not pass on.
extra_fields: ContextVar[Keywords] = ContextVar("extra_fields")


def adapt_manager(manager: Any) -> None:
    takes_request = get_release().has(table.PROFILE_TAKES_A_REQUEST)
    wrap_call(manager, "start_profile", _profile_by_request if takes_request else _profile_by_name)
    if not hasattr(manager, "get_load"):
        manager.get_load = partial(_get_load, manager)
    if get_release().has(table.TAKES_A_RID_TWICE):
        for name in filter(partial(hasattr, manager), ("_send_one_request", "_send_batch_request")):
            wrap_call(manager, name, partial(_with_unused_rids, manager))
    for name in filter(partial(hasattr, manager), ("_init_req_state", "_req_stats_init")):
        wrap_call(manager, name, _with_one_rid_for_each_prompt)


def adapted(method: Callable[..., Any], translator: Translator) -> Callable[..., Any]:
    own, order = parameters(method), _order_of(method, translator)
    route = table.GENERATE if "generate" in method.__name__ else "/encode"
    of_request = routes.routes_of(translator.release.basis)[route].fields.keys()
    request_only = of_request - own.keys() - {"text"}  # the method calls that one `prompt`

    def has_field(route: str, name: str) -> bool:
        is_checked_later = name.startswith(routes.SAMPLING_PREFIX)
        return is_checked_later or name in own or name in request_only

    @contextmanager
    def keywords_of(args: tuple[object, ...], kwargs: Keywords) -> Iterator[Keywords]:
        """The method's own keywords. The others are in `extra_fields` meanwhile."""
        by_position = dict(zip(order, args, strict=False))
        if len(by_position) < len(args) or by_position.keys() & kwargs.keys():
            raise TypeError(f"{method.__name__}() got too many arguments by position.")
        given = translator.renamed(route, {**by_position, **kwargs}, lambda _, name: name in own)
        given = translator.without_missing(route, given, has_field)
        token = extra_fields.set({name: given.pop(name) for name in given.keys() & request_only})
        try:
            yield given  # for a name that no release has, Python's own error is clear
        finally:
            extra_fields.reset(token)

    @wraps(method)
    def call(*args: object, **kwargs: object) -> Any:
        with keywords_of(args, kwargs) as keywords:
            return method(**keywords)

    @wraps(method)
    async def call_async(*args: object, **kwargs: object) -> Any:
        with keywords_of(args, kwargs) as keywords:
            return await method(**keywords)

    return call_async if inspect.iscoroutinefunction(method) else call


def _order_of(method: Callable[..., Any], translator: Translator) -> list[str]:
    """Arguments by position are read in the order of `written_for`."""
    source = translator.written_for
    if source is None or source.basis == translator.release.basis:
        return [name for name, p in parameters(method).items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    symbol = lookup.find(f"{_ENGINE}.{method.__name__}", source.basis)
    signature = symbol.signature if symbol else None
    assert signature, "the symbol table has it for every release"
    return [p.name for p in signature.bound().parameters if p.kind == "either"]


def _with_unused_rids(manager: Any, send: Callable[..., object], obj: Any, *more: object) -> object:
    seen = set()
    for rid in obj.rid if isinstance(obj.rid, list) else [obj.rid]:
        state = manager.rid_to_state.get(rid)  # it stays after an abort in the queue
        if rid in seen or (state is not None and not state.finished):
            message = f"Duplicate request ID detected: {rid}. Give each running request its own."
            raise refusal("conflict", "rid", message)
        seen.add(rid)
    return send(obj, *more)


def _with_one_rid_for_each_prompt(
    register: Callable[..., object], obj: Any, *args: object, **kwargs: object
) -> object:
    """With `n` above 1, SGLang makes more, and up to 0.5.21 keeps them and the prompt for ever."""
    if isinstance(obj.rid, list) and getattr(obj, "parallel_sample_num", 1) > 1:
        obj.rid = obj.rid[: obj.batch_size]
    return register(obj, *args, **kwargs)


async def _profile_by_request(start: Call, *args: Any, **kwargs: Any) -> object:
    if "req" in kwargs or (len(args) == 1 and _is_request(args[0])):
        return await start(*args, **kwargs)
    by_position = dict(zip(table.PROFILE_PARAMETERS, args, strict=False))
    return await start(sglang("managers.io_struct.ProfileReq")(**by_position, **kwargs))


async def _profile_by_name(start: Call, *args: Any, req: object = None, **kwargs: Any) -> object:
    if args and _is_request(args[0]):
        req, args = args[0], args[1:]
    given = {name: getattr(req, name) for name in parameters(start) if hasattr(req, name)}
    return await start(*args, **given, **kwargs)


def _is_request(value: object) -> bool:
    return hasattr(value, "output_dir")


async def _get_load(manager: Any) -> list[SimpleNamespace]:
    """One for each replica."""
    return [
        SimpleNamespace(
            dp_rank=load.dp_rank,
            num_reqs=load.num_running_reqs + load.num_waiting_reqs,
            num_waiting_reqs=load.num_waiting_reqs,
            num_tokens=load.num_total_tokens,
            ts_tic=time.perf_counter(),
        )
        for load in await manager.get_loads(include=["core"])
    ]
