"""Capture beside speculative decoding. The model gives out one set of layers: its draft's."""

from __future__ import annotations

from .._base.errors import refusal
from .._draft.reading import read_draft
from .._model.layers import eagle3_default
from .._model.protocols import ModelConfig
from .._options.rules import Lookup
from .._releases import drafts, get_release
from .settings import Settings


def beside_draft(settings: Settings, option: Lookup, target: ModelConfig) -> Settings:
    """With the method and the layers of the draft that the server decodes with, if it has one."""
    if not option("speculative_algorithm"):
        return settings
    draft = read_draft(option("speculative_draft_model_path"), with_weights=False)
    layers = draft.layers
    if layers is not None and not draft.layers_are_sure:
        architecture = target.hf_config.architectures[0]
        layers = drafts.captured_by(layers, architecture, draft.algorithm, get_release())
    if layers is None and draft.algorithm == "eagle3":
        layers = eagle3_default(target.hf_text_config.num_hidden_layers)
    if layers is None or not draft.takes_states:
        message = "The capture server needs a draft whose config names the layers that it takes."
        raise refusal("unsupported", "speculative_draft_model_path", message)
    is_other_count = settings.num_draft_layers not in (None, len(layers))
    if is_other_count or sorted(settings.layers or layers) != sorted(layers):
        message = (
            f"With speculative decoding, the server captures the draft's layers, {list(layers)}. "
            "Remove layers and num_draft_layers."
        )
        raise refusal("conflict", "layers", message)
    return settings._replace(method=draft.algorithm, layers=settings.layers or tuple(layers))
