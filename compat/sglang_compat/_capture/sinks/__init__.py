"""Where named samples go. The sink is chosen at launch, and each scheduler opens it itself."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple, Protocol

from ..._base.errors import refusal
from ..sample import Sample
from .folder import FolderSink
from .function import FunctionSink
from .mooncake import MooncakeSink

_FUNCTION = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")
_MOONCAKE_VARIABLES = ("MOONCAKE_MASTER_SERVER_ADDR", "MOONCAKE_METADATA_SERVER")


class Sink(Protocol):
    threads: int  # how many may write at once

    def write(self, sample: Sample, replace: bool, is_late: Callable[[], bool]) -> None:
        """Stores all of the sample, or raises and leaves what was there.

        `is_late` says whether the caller has been told of a timeout. A sink asks just before its
        first visible change, and then makes none: a retry may have stored that name since.
        """


class SinkChoice(NamedTuple):
    kind: Literal["folder", "mooncake", "function"]
    where: str  # the folder, or "module:name"


def choose_sink(sink: object, env: Mapping[str, str]) -> SinkChoice | None:
    if sink is None and not any(map(env.get, _MOONCAKE_VARIABLES)):
        return None
    if sink is None or sink == "mooncake":
        if importlib.util.find_spec("mooncake") is None:
            message = (
                "The Mooncake sink needs mooncake-transfer-engine. Install the extra `mooncake`, "
                "or choose a folder as the sink."
            )
            raise refusal("unsupported", "sink", message)
        return SinkChoice("mooncake", "")
    if callable(sink):
        return SinkChoice("function", _import_path(sink))
    if isinstance(sink, str) and _FUNCTION.fullmatch(sink):
        return SinkChoice("function", sink)
    if isinstance(sink, (str, os.PathLike)) and os.fspath(sink) and "://" not in os.fsdecode(sink):
        return SinkChoice("folder", os.path.abspath(os.fsdecode(sink)))
    message = "sink must be a folder, 'mooncake', or a function as 'module:name'."
    raise refusal("invalid", "sink", message)


def _import_path(function: object) -> str:
    module, name = getattr(function, "__module__", None), getattr(function, "__name__", "")
    if (
        module in (None, "__main__")
        or vars(importlib.import_module(module)).get(name) is not function
    ):
        message = (
            "The server's processes import the sink by name. Define it at the top level of a "
            "module, and not in the main script."
        )
        raise refusal("invalid", "sink", message)
    return f"{module}:{name}"


def open_sink(choice: SinkChoice) -> Sink:
    if choice.kind == "mooncake":
        return MooncakeSink(os.environ)
    if choice.kind == "function":
        return FunctionSink(choice.where)
    sink = FolderSink(choice.where)
    sink.remove_abandoned()
    return sink
