"""`CaptureServer`, and `connect`, which returns one if the server captures."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from .._base.errors import RequestRefusedError, ServerStoppedError, refusal
from .._client.connection import Connection
from .._client.server import Server, version_at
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
) -> Server:
    """A running server of any release. It is a `CaptureServer` if it captures hidden states.

    `timeout` is in seconds, for each call. SGLang need not be installed.
    """
    connection = Connection(url, timeout, api_key, admin_api_key)
    version = version_at(connection)
    return (CaptureServer if _captures(connection) else Server)(connection, version)


def _captures(connection: Connection) -> bool:
    try:
        description = connection.call("GET", INFO_ROUTE)
    except (RequestRefusedError, ServerStoppedError):  # a gateway may also drop the route
        return False
    return isinstance(description, dict) and "wire_version" in description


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
