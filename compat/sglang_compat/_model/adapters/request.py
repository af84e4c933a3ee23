"""Turns one sequence into a `Req` that is prefilled in one pass."""

from __future__ import annotations

from array import array
from collections.abc import Callable
from typing import Any

from ..._runtime.inspection import choose, required, taken_by
from ..images import Image
from .multimodal import attach_images


def _with_fill_ids(request: Any) -> None:
    request.fill_ids = request.origin_input_ids
    request.extend_input_len = len(request.fill_ids)


def _with_fill_length(request: Any) -> None:
    request.full_untruncated_fill_ids = request.origin_input_ids
    request.fill_len = request.extend_input_len = len(request.origin_input_ids)


def _with_extend_range(request: Any) -> None:
    request.full_untruncated_fill_ids = request.origin_input_ids
    request.set_extend_range(0, len(request.origin_input_ids))


def _with_extend_end(request: Any) -> None:
    request.full_untruncated_fill_ids = request.origin_input_ids
    request.extend_end = len(request.origin_input_ids)


def request_maker() -> Callable[[int, list[int], list[Image], Any], Any]:
    """The maker takes an index in the batch, the tokens, their images, and the runner."""
    request_class = required("requests", "managers.schedule_batch", "Req")
    attributes = {*request_class.__init__.__code__.co_names, *dir(request_class)}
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
    sampling = required("requests", "sampling.sampling_params", "SamplingParams")
    # One new token, though none is sampled: SGLang skips work for requests that want none.
    shared = {
        "origin_input_text": "",
        "sampling_params": sampling(temperature=0, max_new_tokens=1),
        "return_hidden_states": True,
    }
    taken_by("requests", request_class, {**shared, "rid": "", "origin_input_ids": []})

    def make(index: int, ids: list[int], images: list[Image], runner: Any) -> Any:
        tokens = array("q", ids) if has_untruncated_ids else ids
        request = request_class(rid=str(index), origin_input_ids=tokens, **shared)
        if images:
            attach_images(request, images, runner)
        mark_extent(request)
        return request

    return make
