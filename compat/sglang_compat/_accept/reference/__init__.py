"""A draft as it was trained, in plain torch. It follows the trainers' code, and not SGLang's."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import torch
from transformers import PretrainedConfig

from ..._base.errors import refusal
from ..._client.updates.checkpoints import tensors_in
from ..._draft import formats
from ..._draft.reading import Draft
from ..._draft.weights import usual_name
from .dflash import DFlash
from .eagle3 import Eagle3, FinalNorm
from .weights import EMBEDDING, HEAD, Weights


class Reference:
    """Making one checks that the weights, the config and the target's sizes belong together.

    Attributes:
        shared: The names of the weights that it takes from the target.
        proposals: How many tokens a block proposes. None for EAGLE3, which has no blocks.
        norm_output: The config's value.
    """

    def __init__(self, draft: Draft, folder: Path, layers: int, target: PretrainedConfig) -> None:
        """`layers` is the number of captured layers."""
        if not draft.is_usual or not draft.takes_states:
            message = (
                f"draft verify has no reference for this {draft.architecture}. It knows "
                f"{', '.join(formats.USUAL.values())}, which read the target's layers."
            )
            raise refusal("invalid", "draft", message)
        sections = (draft.config.get(key) or {} for key in ("eagle_config", "dflash_config"))
        self._config = {k: v for part in (draft.config, *sections) for k, v in part.items()}
        self._captured = (layers, target.hidden_size)
        self._is_speculators = formats.is_speculators(draft.written)
        stored = tensors_in(str(folder))
        self._tensors = {usual_name(name, draft.algorithm): t for name, t in stored.items()}
        self.norm_output = bool(self._config.get("norm_output"))
        self.shared = tuple(name for name in (EMBEDDING, HEAD) if name not in self._tensors)
        self._anchor_predicts = self._config.get("sample_from_anchor", draft.algorithm == "dspark")
        self.proposals: int | None = None
        placeholder = torch.empty(target.vocab_size, target.hidden_size, device="meta")
        try:
            if draft.algorithm != "eagle3":
                self.proposals = self._config["block_size"] - (0 if self._anchor_predicts else 1)
            self.model(dict.fromkeys(self.shared, placeholder), placeholder.device)
        except KeyError as error:
            message = f"The draft's config lacks {error.args[0]}. Add the one used in training."
            raise refusal("invalid", "draft", message) from None

    @property
    def has_two_meanings(self) -> bool:
        """In speculators and SGLang, `norm_output` passes the normed state to the next step.

        In SpecForge it only says whether the head gets that state. A config does not tell which.
        """
        is_stated = self._config.get("norm_output") is not None
        return is_stated and self.proposals is None and not self._is_speculators

    def model(
        self,
        of_target: Mapping[str, torch.Tensor],
        device: torch.device,
        *,
        as_in_specforge: bool = False,
    ) -> Eagle3 | DFlash:
        config = self._config
        weights = Weights(self._tensors, of_target, config, device)
        model: Eagle3 | DFlash
        if self.proposals is None:
            model = Eagle3(
                weights,
                config,
                self._captured,
                final_norm=_final_norm(self.norm_output, as_in_specforge),
                has_windows=self._is_speculators,  # the other trainers ignore them
            )
        else:
            model = DFlash(
                weights,
                config,
                self._captured,
                anchor_predicts=self._anchor_predicts,
                window_moves=not self._is_speculators,
            )
        weights.refuse_unused()
        return model


def _final_norm(norm_output: bool, as_in_specforge: bool) -> FinalNorm:
    if as_in_specforge:
        return "head" if norm_output else "neither"
    return "both" if norm_output else "head"
