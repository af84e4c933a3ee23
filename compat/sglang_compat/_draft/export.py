"""`draft_config`: the config to save with a trained draft."""

from __future__ import annotations

from collections.abc import Sequence

from .._base.errors import refusal
from .._model.layers import Method
from .._releases import ReleaseLike, drafts, get_release
from . import formats, layer_ids, rope, visual_features
from .files import Config, as_config


def exported(
    given: object,
    method: Method,
    layers: Sequence[int],
    serving_ids: Sequence[int] | None,
    images_on: ReleaseLike | None = None,
) -> Config:
    """`serving_ids` is None if the installed release cannot serve the draft. Another one may.

    The result is only for the export: SpecForge chooses its training layers from the same keys.
    `images_on` is the release that captures the states, if the target takes images.
    """
    config = as_config(given)
    if config is None:
        message = f"config must be a dict or a Transformers config, not {type(given).__name__}."
        raise refusal("invalid", "config", message)
    if list(layers) != sorted(layers):
        message = (
            f"A server gives the draft its layers in ascending order, but this target returns "
            f"{list(layers)}. Train with layers={sorted(layers)}."
        )
        raise refusal("unsupported", "layers", message)
    algorithm = formats.algorithm_of(config) or method
    ids = serving_ids if serving_ids and algorithm == method else layers
    flat = formats.flattened(config)
    rope.refuse_unread_scaling(flat)
    config = formats.in_sglangs_spelling(layer_ids.without_ids(flat), algorithm)
    config |= rope.in_every_spelling(flat)
    config |= layer_ids.with_ids(config, algorithm, ids, layers)
    config[layer_ids.OWN_KEY] = list(layers)
    if images_on is not None:
        config[visual_features.KEY] = get_release(images_on).has(drafts.STATES_HOLD_VISUAL_FEATURES)
    if formats.is_speculators(config):
        key = layer_ids.speculators_key(algorithm)
        config[key] = [layer + 1 for layer in layers]
    if algorithm == "eagle3" and "vocab_size" in config:
        config.setdefault("draft_vocab_size", config["vocab_size"])
        if config["draft_vocab_size"] not in (None, config["vocab_size"]):
            config["tie_word_embeddings"] = False  # or SGLang drops the draft's head
    return config
