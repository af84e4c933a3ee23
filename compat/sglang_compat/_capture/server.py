"""`CaptureServer`: a `Server` that also returns hidden states."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from .._base.errors import refusal
from .._client import waiting
from .._client.core import OwnedProcess, Peer
from .._client.server import Server
from .._draft.export import exported
from .sample import importing_capture_extra
from .spec import FIELD, INFO_ROUTE, WIRE_VERSION, Description

if TYPE_CHECKING:
    import torch
    from transformers import PretrainedConfig

    from .._model.layers import Method
    from .._model.results import Capture
    from .client import CaptureClient


class CaptureServer(Server):
    """A server that also returns hidden states. Get one from `launch_target` or `connect`."""

    def __init__(self, peer: Peer, process: OwnedProcess | None = None) -> None:
        peer.own_generate_fields = (FIELD,)
        super().__init__(peer, process)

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

    def draft_config(self, config: Mapping[str, Any] | PretrainedConfig) -> dict[str, Any]:
        """A copy of a draft's config to save with it: the layers and the rope, for any release."""
        method = cast("Method", self._description["method"])
        return exported(config, method, self.layers, self._description["serving_layers"])

    def capture(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        *,
        pixel_values: torch.Tensor | None = None,
        image_grid_thw: torch.Tensor | None = None,
    ) -> Capture:
        """As `Target.capture`, on the CPU and without logits."""
        with self._calls._checked_call():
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
        with self._calls._checked_call():
            self._client.store(names, input_ids, attention_mask, store_id, replace)

    @cached_property
    def _description(self) -> Description:
        with self._calls._checked_call():
            description: Description = waiting.run(self._connection.get(INFO_ROUTE))
        if description["wire_version"] != WIRE_VERSION:
            message = "The server runs a newer sglang-compat. Upgrade sglang-compat on the client."
            raise refusal("unsupported", "capture", message)
        return description

    @cached_property
    def _client(self) -> CaptureClient:
        with importing_capture_extra():
            from .client import CaptureClient

        return CaptureClient(self._connection, self._description)
