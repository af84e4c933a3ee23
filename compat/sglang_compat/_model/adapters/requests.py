"""Turns one sequence and its images into a `Req` that is prefilled in one pass."""

from __future__ import annotations

import inspect
import sys
from array import array
from collections.abc import Callable
from typing import TYPE_CHECKING

import torch

from ..._runtime.inspection import choose, taken_by
from ..._runtime.symbols import sglang
from ..inputs import Image
from ..protocols import Request, Runner

if TYPE_CHECKING:
    from transformers import PretrainedConfig

# It takes an index in the batch, the tokens, their images, and the runner.
RequestMaker = Callable[[int, list[int], list[Image], Runner], Request]
# The oldest releases mark an image with the low 30 bits of its hash, which must not be a token.
_ABOVE_ANY_TOKEN = 1 << 29


def _with_fill_ids(request: Request) -> None:
    request.fill_ids = request.origin_input_ids
    request.extend_input_len = len(request.fill_ids)


def _with_fill_length(request: Request) -> None:
    request.full_untruncated_fill_ids = request.origin_input_ids
    request.fill_len = request.extend_input_len = len(request.origin_input_ids)


def _with_extend_range(request: Request) -> None:
    request.full_untruncated_fill_ids = request.origin_input_ids
    request.set_extend_range(0, len(request.origin_input_ids))


def _with_extend_end(request: Request) -> None:
    request.full_untruncated_fill_ids = request.origin_input_ids
    request.extend_end = len(request.origin_input_ids)


def request_maker() -> RequestMaker:
    request_class = sglang("managers.schedule_batch.Req")
    constructor = inspect.unwrap(request_class.__init__)  # the layer has wrapped it
    attributes = {*constructor.__code__.co_names, *dir(request_class)}
    has_untruncated_ids = "full_untruncated_fill_ids" in attributes
    mark_extent = choose(
        "requests",
        {
            _with_extend_range: has_untruncated_ids and "set_extend_range" in attributes,
            _with_extend_end: has_untruncated_ids and "extend_end" in attributes,
            _with_fill_length: has_untruncated_ids and "fill_len" in attributes,
            _with_fill_ids: not has_untruncated_ids
            and {"fill_ids", "extend_input_len"} <= attributes,
        },
    )
    sampling = sglang("sampling.sampling_params.SamplingParams")
    # One new token, though none is sampled: SGLang skips work for requests that want none.
    shared = {
        "origin_input_text": "",
        "sampling_params": sampling(temperature=0, max_new_tokens=1),
        "return_hidden_states": True,
    }
    taken_by("requests", request_class, {**shared, "rid": "", "origin_input_ids": []})

    def make(index: int, ids: list[int], images: list[Image], runner: Runner) -> Request:
        tokens = array("q", ids) if has_untruncated_ids else ids
        request: Request = request_class(rid=str(index), origin_input_ids=tokens, **shared)
        if images:
            attach_images(request, images, runner)
        mark_extent(request)
        return request

    return make


def attach_images(request: Request, images: list[Image], runner: Runner) -> None:
    """Call it on a new `Req`, before it is scheduled. It replaces the request's image tokens."""
    inputs = _multimodal_inputs(
        list(request.origin_input_ids), images, runner.model_config.hf_config
    )
    _require_embedding_cache()
    marked = runner.model.pad_input_ids(request.origin_input_ids, inputs)
    # Some releases return a list for an array, and then need an array.
    is_array = isinstance(request.origin_input_ids, array)
    request.origin_input_ids = array("q", marked) if is_array else marked
    request.multimodal_inputs = inputs


def _multimodal_inputs(ids: list[int], images: list[Image], config: PretrainedConfig) -> object:
    """SGLang's `MultimodalInputs` for one sequence."""
    rotary = sglang("layers.rotary_embedding.MRotaryEmbedding")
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
    return sglang("managers.req_types.MultimodalInputs")(
        mm_items=[_item(image) for image in images],
        im_token_id=config.image_token_id,
        mrope_positions=positions.squeeze(1),
        mrope_position_delta=delta,
    )


def _item(image: Image) -> object:
    item = sglang("managers.req_types.MultimodalDataItem")(
        modality=sglang("multimodal.modality.Modality").IMAGE,
        feature=image.pixels,
        offsets=[(image.start, image.start + image.length - 1)],
        model_specific_data={"image_grid_thw": torch.tensor([image.grid], device="cpu")},
        # Images with one hash are encoded once, and SGLang's own hash may leave out the grid.
        hash=image.digest | _ABOVE_ANY_TOKEN,
    )
    item.set_pad_value()
    return item


def _require_embedding_cache() -> None:
    """A scheduler makes one. Without a scheduler, it gets no room, since images rarely repeat."""
    make = sglang("managers.mm_schedule.init_mm_embedding_cache")
    if sys.modules[make.__module__].embedding_cache is None:
        make(0)
