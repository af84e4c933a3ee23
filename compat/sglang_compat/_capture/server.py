"""`CaptureServer`: a `Server` that also returns hidden states."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from .._base.errors import refusal
from .._client import waiting
from .._client.core import OwnedProcess, Peer
from .._client.server import Server
from .._draft.export import exported
from .sample import importing_capture_extra
from .spec import FIELD, INFO_ROUTE, NO_SINK, WIRE_VERSION, Description
from .stored import Stored

if TYPE_CHECKING:
    import torch
    from transformers import PretrainedConfig

    from .._model.layers import Method
    from .._model.results import Capture
    from .client import CaptureClient


class CaptureServer(Server):
    """A server that also returns hidden states. Get one from `launch_target` or `connect`.

    A client needs the extra `capture`, and no SGLang.
    """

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

    @property
    def longest_prompt(self) -> int:
        """The most tokens that a row may have, with its answer. SGLang keeps a few for itself."""
        if "longest_prompt" not in self._description:
            message = "The server runs an older sglang-compat. Upgrade sglang-compat on the server."
            raise refusal("unsupported", "capture", message)
        return self._description["longest_prompt"]

    def draft_config(self, config: Mapping[str, Any] | PretrainedConfig) -> dict[str, Any]:
        """A copy of a draft's config to save with it: the layers and the rope, for any release."""
        described = self._description
        method = cast("Method", described["method"])
        images_on = described["sglang_version"] if described["limits"].get("vision") else None
        return exported(config, method, self.layers, described["serving_layers"], images_on)

    def capture(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        *,
        pixel_values: torch.Tensor | None = None,
        image_grid_thw: torch.Tensor | None = None,
    ) -> Capture:
        """As `Target.capture`, on the CPU and without logits. It needs no sink, and cuts no row.

        A row may have up to 90 MB of pixel values. The client keeps up to 1 GiB of the memory of
        results that you have dropped, to use it again.
        """
        with self._calls._checked_call():
            return self._client.capture(input_ids, attention_mask, pixel_values, image_grid_thw)

    def store(
        self,
        names: Sequence[str],
        input_ids: torch.Tensor | Sequence[Sequence[int] | torch.Tensor],
        attention_mask: torch.Tensor | None = None,
        *,
        extra: Mapping[str, Any] | None = None,
        skip_existing: bool = False,
        generate: int = 0,
        sampling_params: Mapping[str, Any] | None = None,
        folder: str | os.PathLike[str] | None = None,
        store_id: str | None = None,
        replace: bool = False,
    ) -> list[Stored]:
        """Capture each row as a sample with that name, without padding. Returns a `Stored` each.

        With the server's `allow_auto_truncate`, a long row and its per-token tensors are cut.

        Args:
            input_ids: A padded tensor, or rows of any lengths.
            extra: More tensors to store, by name, each with one entry for each row. An entry that
                is as long as the padded row loses the same padding.
            skip_existing, replace: What to do if the name exists. By default, that row fails.
            generate: The model first writes an answer of up to this many tokens. The sample holds
                both, and its `loss_mask` is 1 on the answer. Other extra tensors stay as given.
            sampling_params: For the answer. The temperature is 0 unless you set it.
            folder: A folder on this machine, to use instead of the server's sink.
            store_id: A subfolder, or the start of Mooncake's keys.

        Raises:
            StoreError: Some rows were not stored. All others were.
        """
        if sampling_params and not generate:
            raise refusal("conflict", "sampling_params", "sampling_params needs generate=N.")
        if folder is None and self._description["sink"] is None:
            raise refusal("unsupported", "sink", NO_SINK)
        _ = self.longest_prompt  # an older server lacks the routes
        options = {
            "store_id": store_id,
            "replace": replace,
            "skip_existing": skip_existing,
            "generate": generate,
        }
        with importing_capture_extra():
            from .store_rows import rows_to_store

        rows = rows_to_store(names, input_ids, attention_mask, extra or {}, options)
        with self._calls._checked_call():
            return self._client.store(rows, dict(sampling_params or {}), folder)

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
