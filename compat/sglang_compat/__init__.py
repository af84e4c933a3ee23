"""Run code written for one SGLang release on any other, keeping the meaning of every setting."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from ._base.errors import (
    CompatError,
    CompatWarning,
    ConflictError,
    NotInstalledError,
    Problem,
    RequestRefusedError,
    ServerError,
    ServerStoppedError,
    ServerTimeoutError,
    UnknownOptionError,
    UnsupportedError,
)
from ._options import Change, Translation, adapt_sglang_server_args_kwargs, translate
from ._releases import Release, get_release

if TYPE_CHECKING:
    from ._capture.connecting import connect, connect_async
    from ._capture.dataset import SampleDataset
    from ._capture.launching import launch_target, target_engine
    from ._capture.offline.tokenizing import tokenize_row
    from ._capture.sample import Sample, read_sample
    from ._capture.server import CaptureServer
    from ._capture.stored import Stored, StoreError
    from ._client.fields import ControlReply, GenerateReply
    from ._client.server import AsyncServer, Server
    from ._draft.check import check_draft
    from ._model.results import Capture
    from ._options.translation.merging import merge_options
    from ._runtime.arguments import add_arguments
    from ._runtime.builders import server_args
    from ._runtime.environment import apply_env
    from ._runtime.namespace import from_arguments
    from ._runtime.rebuilding import options_of, replace
    from ._runtime.resolution import resolved
    from ._runtime.symbols import symbol
    from ._serving.app import http_app
    from ._serving.engine import engine
    from ._serving.launching import launch
    from ._serving.worker import Worker
    from ._target.target import Target, load_target

__version__ = "0.3.0"
__all__ = [
    "AsyncServer",
    "Capture",
    "CaptureServer",
    "Change",
    "CompatError",
    "CompatWarning",
    "ConflictError",
    "ControlReply",
    "GenerateReply",
    "NotInstalledError",
    "Problem",
    "Release",
    "RequestRefusedError",
    "Sample",
    "SampleDataset",
    "Server",
    "ServerError",
    "ServerStoppedError",
    "ServerTimeoutError",
    "StoreError",
    "Stored",
    "Target",
    "Translation",
    "UnknownOptionError",
    "UnsupportedError",
    "Worker",
    "adapt_sglang_server_args_kwargs",
    "add_arguments",
    "apply_env",
    "check_draft",
    "connect",
    "connect_async",
    "engine",
    "from_arguments",
    "get_release",
    "http_app",
    "launch",
    "launch_target",
    "load_target",
    "merge_options",
    "options_of",
    "read_sample",
    "replace",
    "resolved",
    "server_args",
    "symbol",
    "target_engine",
    "tokenize_row",
    "translate",
]

# Loaded on first use, so that a program that only translates starts quickly.
_LAZY = {
    "add_arguments": "._runtime.arguments",
    "from_arguments": "._runtime.namespace",
    "merge_options": "._options.translation.merging",
    "engine": "._serving.engine",
    "server_args": "._runtime.builders",
    "apply_env": "._runtime.environment",
    "options_of": "._runtime.rebuilding",
    "replace": "._runtime.rebuilding",
    "resolved": "._runtime.resolution",
    "symbol": "._runtime.symbols",
    "launch": "._serving.launching",
    "connect": "._capture.connecting",
    "connect_async": "._capture.connecting",
    "CaptureServer": "._capture.server",
    "ControlReply": "._client.fields",
    "GenerateReply": "._client.fields",
    "AsyncServer": "._client.server",
    "Server": "._client.server",
    "http_app": "._serving.app",
    "launch_target": "._capture.launching",
    "Sample": "._capture.sample",
    "read_sample": "._capture.sample",
    "check_draft": "._draft.check",
    "Worker": "._serving.worker",
    "SampleDataset": "._capture.dataset",
    "tokenize_row": "._capture.offline.tokenizing",
    "target_engine": "._capture.launching",
    "Stored": "._capture.stored",
    "StoreError": "._capture.stored",
    "load_target": "._target.target",
    "Capture": "._model.results",
    "Target": "._target.target",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_LAZY[name], __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})
