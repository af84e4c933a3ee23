"""Adds images to a request, as SGLang's processor and scheduler would."""

from __future__ import annotations

from array import array
from typing import Any

import torch

from ..._runtime.builders import sglang
from ..._runtime.inspection import optional, required, unknown_internals
from ..images import Image

_PART = "images"
_CACHES = (
    ("managers.mm_schedule", "init_mm_embedding_cache"),
    ("managers.mm_utils", "init_mm_embedding_cache"),
    ("managers.mm_utils", "init_embedding_cache"),
)
# The oldest releases mark an image with the low 30 bits of its hash, which must not be a token.
_ABOVE_ANY_TOKEN = 1 << 29


def attach_images(request: Any, images: list[Image], runner: Any) -> None:
    """Call it on a new `Req`, before it is scheduled. It replaces the request's image tokens."""
    inputs = multimodal_inputs(
        list(request.origin_input_ids), images, runner.model_config.hf_config
    )
    _require_embedding_cache()
    marked = runner.model.pad_input_ids(request.origin_input_ids, inputs)
    # Some releases return a list for an array, and then need an array.
    is_array = isinstance(request.origin_input_ids, array)
    request.origin_input_ids = array("q", marked) if is_array else marked
    request.multimodal_inputs = inputs


def multimodal_inputs(ids: list[int], images: list[Image], config: Any) -> Any:
    """SGLang's `MultimodalInputs` for one sequence."""
    rotary = required(_PART, "layers.rotary_embedding", "MRotaryEmbedding")
    positions, delta = rotary.get_rope_index(
        spatial_merge_size=config.vision_config.spatial_merge_size,
        image_token_id=config.image_token_id,
        video_token_id=config.video_token_id,
        vision_start_token_id=config.vision_start_token_id,
        model_type=config.model_type,
        tokens_per_second=getattr(config.vision_config, "tokens_per_second", None),
        input_ids=torch.tensor([ids], device="cpu"),
        image_grid_thw=torch.tensor([image.grid for image in images], device="cpu"),
    )
    return _class("MultimodalInputs")(
        mm_items=[_item(image) for image in images],
        im_token_id=config.image_token_id,
        mrope_positions=positions.squeeze(1),
        mrope_position_delta=delta,
    )


def _item(image: Image) -> Any:
    item = _class("MultimodalDataItem")(
        modality=_class("Modality").IMAGE,
        feature=image.pixels,
        offsets=[(image.start, image.start + image.length - 1)],
        model_specific_data={"image_grid_thw": torch.tensor([image.grid], device="cpu")},
        # Images with one hash are encoded once, and SGLang's own hash may leave out the grid.
        hash=image.digest | _ABOVE_ANY_TOKEN,
    )
    item.set_pad_value()
    return item


def _class(name: str) -> Any:
    return optional("managers.req_types", name) or required(_PART, "managers.schedule_batch", name)


def _require_embedding_cache() -> None:
    """A scheduler makes one. Without a scheduler, it gets no room, since images rarely repeat."""
    for module, name in _CACHES:
        if make := optional(module, name):
            if sglang(module).embedding_cache is None:
                make(0)
            return
    raise unknown_internals(
        _PART, "the function that makes its cache of image embeddings was not found"
    )
