"""What is chosen when a capture server starts. No request can change any of it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from .._base.errors import refusal
from .._client.connection import checked_timeout
from .._model import layers as layer_rules
from .._releases import changes, get_release
from .sinks import SinkChoice, choose_sink

SINK_SECONDS = 30


class Settings(NamedTuple):
    method: str
    layers: tuple[int, ...] | None
    num_draft_layers: int | None
    sink: SinkChoice | None
    sink_timeout: float


def checked_settings(
    method: str,
    layers: object,
    num_draft_layers: int | None,
    sink: object,
    sink_timeout: float,
    env: Mapping[str, str],
) -> Settings:
    explicit = layer_rules.checked_request(method, layers, num_draft_layers)
    release = get_release()
    if not release.has(changes.CAPTURE_SERVER):
        message = (
            f"The capture server needs SGLang {changes.CAPTURE_SERVER.since} or later, and this is "
            f"{release.version}. Upgrade it, or capture in the trainer's process with load_target."
        )
        raise refusal("unsupported", "release", message)
    seconds = checked_timeout(sink_timeout, "sink_timeout")
    return Settings(method, explicit, num_draft_layers, choose_sink(sink, env), seconds)
