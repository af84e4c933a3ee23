"""The target model as a trainer sees it."""

from __future__ import annotations

import logging
import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._base.errors import refusal
from .._model.results import Capture

if TYPE_CHECKING:
    import torch

    from .loaded_model import LoadedModel


class Target:
    """A model that returns its hidden states. Get one from `load_target`."""

    def __init__(self, model: LoadedModel) -> None:
        self.config: Any = model.config
        self._model = model
        self._lock = threading.Lock()  # the pools serve one pass at a time
        self._close = weakref.finalize(self, model.close)
        self._close.atexit = False

    @property
    def layers(self) -> list[int]:
        return list(self._model.layers)

    @property
    def serving_layers(self) -> list[int]:
        """The ids for the draft's config, with which this release's server captures `layers`."""
        return self._model.serving.layers()

    def capture(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        *,
        logits: bool = False,
        vocabulary: torch.Tensor | None = None,
        pixel_values: torch.Tensor | None = None,
        image_grid_thw: torch.Tensor | None = None,
    ) -> Capture:
        """Every rank of `tp_group` passes the same batch, and each gets the whole result.

        With `vocabulary`, a 1-D tensor of token ids, the logits are those of these tokens only.
        `pixel_values` and `image_grid_thw` are as a Qwen vision model's processor returns them.
        """
        logits = bool(logits) or vocabulary is not None
        with self._lock:
            outputs = self._require_open().capture(
                input_ids, attention_mask, logits, vocabulary, pixel_values, image_grid_thw
            )
        return Capture(*outputs)

    def embedding_weight(self) -> torch.Tensor:
        """A copy of the whole input embedding. Every rank of `tp_group` must call it."""
        with self._lock:
            return self._require_open().embedding_weight()

    def head_weight(self) -> torch.Tensor:
        """A copy of the whole output head. Every rank of `tp_group` must call it."""
        with self._lock:
            return self._require_open().head_weight()

    def close(self) -> None:
        """Free the model and its process groups. Closing twice is harmless."""
        with self._lock:
            self._close()

    def _require_open(self) -> LoadedModel:
        if not self._close.alive:
            raise refusal("invalid", "target", "This target is closed. Load another one.")
        return self._model

    def __enter__(self) -> Target:
        return self

    def __exit__(self, *exception: object) -> None:
        if exception and exception[0] is not None:
            close_after_error(self.close)
        else:
            self.close()


def close_after_error(close: Callable[[], None]) -> None:
    """A broken device makes closing fail too, and that must not replace the first error."""
    try:
        close()
    except Exception:
        logging.getLogger(__name__).exception("Closing the target failed as well.")
