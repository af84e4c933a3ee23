"""`CaptureServer`, and `connect`, which returns one if the server captures."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from .._base.errors import ServerStoppedError, refusal
from .._client.connection import Connection
from .._client.server import Server, version_at
from .._client.updates.loads import CheckpointChoice
from .sample import importing_capture_extra
from .spec import FIELD, INFO_ROUTE, WIRE_VERSION, Description

if TYPE_CHECKING:
    import torch

    from .._model.results import Capture
    from .client import CaptureClient


def connect(
    url: str,
    *,
    api_key: str | None = None,
    admin_api_key: str | None = None,
    timeout: float = 600,
    checkpoint: CheckpointChoice = None,
) -> Server:
    """A running server of any release. It is a `CaptureServer` if it captures hidden states.

    `timeout` is in seconds, for each call. SGLang need not be installed.

    On a server that this library did not start, new weights are checked against its checkpoint.
    If you cannot read that from here, give a folder or a hub id as `checkpoint`, or False to send
    weights unchecked.
    """
    if not (
        checkpoint is None or checkpoint is False or isinstance(checkpoint, (str, os.PathLike))
    ):
        raise refusal("invalid", "checkpoint", "checkpoint must be a folder, a hub id or False.")
    connection = Connection(url, timeout, api_key, admin_api_key)
    version = version_at(connection)
    try:
        captures = "wire_version" in connection.optional_info(INFO_ROUTE)
    except ServerStoppedError:  # it has just answered, so a gateway drops this route
        captures = False
    return (CaptureServer if captures else Server)(connection, version, checkpoint=checkpoint)


class CaptureServer(Server):
    """A server that also returns hidden states. Get one from `launch_target` or `connect`."""

    _OWN_GENERATE_FIELDS = (FIELD,)

    @property
    def layers(self) -> list[int]:
        """The layers that are captured. Layer `k` is decoder layer `k`'s output."""
        return list(self._description["layers"])

    @property
    def serving_layers(self) -> list[int]:
        """The ids to write in the draft's config, so that this release serves it with `layers`."""
        if self._description["serving_layers"] is None:
            raise refusal("unsupported", "layers", str(self._description["serving_problem"]))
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
        with self._checked_call():
            return self._client.capture(input_ids, attention_mask, pixel_values, image_grid_thw)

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
        with self._checked_call():
            self._client.store(names, input_ids, attention_mask, store_id, replace)

    @cached_property
    def _description(self) -> Description:
        with self._checked_call():
            description: Description = self._connection.call("GET", INFO_ROUTE)
        if description["wire_version"] != WIRE_VERSION:
            message = "The server runs a newer sglang-compat. Upgrade sglang-compat on the client."
            raise refusal("unsupported", "capture", message)
        return description

    @cached_property
    def _client(self) -> CaptureClient:
        with importing_capture_extra():
            from .client import CaptureClient

        return CaptureClient(self._connection, self._description)
