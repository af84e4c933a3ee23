"""What the caller hands to the supervisor, and what it gets back."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from typing import IO, Any, NamedTuple

# The search path comes first, so that a child imports the same SGLang as its parent.
_BOOTSTRAP = (
    "import importlib,pickle,sys;"
    "source=open(int(sys.argv[2]),'rb');"
    "sys.path[:]=pickle.load(source);"
    "importlib.import_module(sys.argv[1]).main(source)"
)

SchedulerHook = Callable[[Any], None]  # runs in each scheduler, and gets the ServerArgs


class LayerPlan(NamedTuple):
    """What the layer inside a server or an engine gets at start-up. It is pickled."""

    written_for: str | None = None  # the release whose fields the callers expect
    hooks: tuple[SchedulerHook, ...] = ()  # in this order, before the model loads
    worker_extension: str | None = None  # "module:Class"

    def with_hook(self, hook: SchedulerHook | None) -> LayerPlan:
        return self if hook is None else self._replace(hooks=(*self.hooks, hook))


class ServerPlan(NamedTuple):
    options: dict[str, Any]  # as the installed ServerArgs takes them
    layer: LayerPlan
    argv: list[str] | None = None  # the same as flags, if SGLang is to parse them itself
    plugin: Callable[[], SchedulerHook] | None = None  # runs before SGLang starts
    authkey: bytes | None = None  # with the caller's, the server can open its shared tensors
    made_admin_key: bool = False  # the caller gave none


class SupervisorPlan(NamedTuple):
    server: bytes  # a pickled ServerPlan, which the supervisor need not import torch for
    secrets: list[str]
    parent: int | None  # the process that the server must not outlive
    report: int | None  # an open file, for the `Report`
    watches_workers: bool


class Report(NamedTuple):
    """Why the server stopped."""

    reason: str
    errors: list[str]
    log: str


def command(module: str, source: int) -> list[str]:
    """Runs `main` of a module here. Its plan comes from a file, since `ps` shows arguments."""
    return [sys.executable, "-c", _BOOTSTRAP, f"{__package__}.{module}", str(source)]


def write(file: IO[bytes], pickled_plan: bytes) -> None:
    file.write(pickle.dumps(sys.path) + pickled_plan)
    file.flush()
