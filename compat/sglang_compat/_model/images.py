"""The images of a batch, as Transformers' processors give them, checked against its tokens."""

from __future__ import annotations

import hashlib
from itertools import groupby
from typing import NamedTuple

import torch

from .._base.errors import CompatError, refusal
from .inputs import Sequence, Vision


class Image(NamedTuple):
    pixels: torch.Tensor  # [patches, values of a patch], on the CPU
    grid: tuple[int, int, int]  # patches in time, height and width
    start: int  # of its tokens, in the sequence without its padding
    length: int
    digest: int  # 63 bits, of the pixels and the grid


def _invalid(name: str, message: str) -> CompatError:
    return refusal("invalid", name, message)


def images_of(
    sequences: list[Sequence],
    pixel_values: torch.Tensor | None,
    image_grid_thw: torch.Tensor | None,
    vision: Vision | None,
) -> dict[int, list[Image]]:
    """The images of each row that has any. They are given in the order of their tokens."""
    if vision is None:
        message = "Images work only with the Qwen vision models. Remove pixel_values."
        raise refusal("unsupported", "pixel_values", message)
    if vision.problem:
        raise refusal("unsupported", "pixel_values", vision.problem)
    grids = _grids(image_grid_thw, vision)
    patches = [time * height * width for time, height, width in grids]
    all_pixels = _checked_pixels(pixel_values, sum(patches), vision)
    spans = [
        (sequence.row, *run) for sequence in sequences for run in _image_spans(sequence, vision)
    ]
    if len(spans) != len(grids):
        message = (
            f"input_ids has the tokens of {len(spans)} image(s), and image_grid_thw has "
            f"{len(grids)}. Give what the processor returned, and do not truncate or mask an image."
        )
        raise _invalid("image_grid_thw", message)
    found: dict[int, list[Image]] = {}
    each_image = all_pixels.detach().cpu().split(patches)
    for index, (row, start, length) in enumerate(spans):
        pixels, grid = each_image[index], grids[index]
        expected = len(pixels) // vision.merge**2
        if length != expected:
            message = (
                f"Row {row} of input_ids has {length} tokens for image {index}, whose grid "
                f"{list(grid)} needs {expected}. Give what the processor returned, and do not "
                "truncate or mask an image."
            )
            raise _invalid("input_ids", message)
        found.setdefault(row, []).append(Image(pixels, grid, start, length, _digest(pixels, grid)))
    return found


def _grids(given: object, vision: Vision) -> list[tuple[int, int, int]]:
    if not isinstance(given, torch.Tensor) or given.shape[1:] != (3,) or given.is_floating_point():
        message = "With pixel_values, give image_grid_thw: an integer tensor of [images, 3]."
        raise _invalid("image_grid_thw", message)
    grids = [(time, height, width) for time, height, width in given.tolist()]
    for index, (time, *sides) in enumerate(grids):
        if time != 1 or any(side < 1 or side % vision.merge for side in sides):
            message = (
                f"Image {index} has the grid {[time, *sides]}. An image has one frame, and sides "
                f"that are multiples of {vision.merge}. Use this model's processor."
            )
            raise _invalid("image_grid_thw", message)
    return grids


def _checked_pixels(given: object, patches: int, vision: Vision) -> torch.Tensor:
    shape = [patches, vision.patch_values]
    if not isinstance(given, torch.Tensor):
        raise _wrong_pixels(type(given).__name__, shape)
    if list(given.shape) != shape or not given.is_floating_point():
        raise _wrong_pixels(f"{given.dtype} of {list(given.shape)}", shape)
    if given.element_size() < 2:
        message = f"pixel_values is {given.dtype}. Give floats of 16 bits or more."
        raise _invalid("pixel_values", message)
    if not given.isfinite().all():
        raise _invalid("pixel_values", "pixel_values contains NaN or infinity. Check the images.")
    return given


def _wrong_pixels(found: str, shape: list[int]) -> CompatError:
    message = (
        f"pixel_values is {found}, but image_grid_thw needs floats of {shape}. "
        "Give both as this model's processor returned them."
    )
    return _invalid("pixel_values", message)


def _image_spans(sequence: Sequence, vision: Vision) -> list[tuple[int, int]]:
    """The start and length of each image's tokens."""
    spans, start = [], 0
    for token, same in groupby(sequence.ids):
        length = len(list(same))
        if token == vision.image_token:
            # SGLang finds an image by this token, and would give the others wrong positions.
            if start == 0 or sequence.ids[start - 1] != vision.start_token:
                message = (
                    f"Row {sequence.row} of input_ids has image tokens that do not follow the "
                    f"vision start token, {vision.start_token}. Use this model's chat template."
                )
                raise _invalid("input_ids", message)
            spans.append((start, length))
        start += length
    if spans and sequence.ids[-1] == vision.start_token:  # SGLang would read the token after it
        message = (
            f"Row {sequence.row} of input_ids ends with the vision start token, "
            f"{vision.start_token}. Truncate the row before that token."
        )
        raise _invalid("input_ids", message)
    return spans


def _digest(pixels: torch.Tensor, grid: tuple[int, int, int]) -> int:
    digest = hashlib.sha256(repr((grid, pixels.dtype)).encode())
    digest.update(pixels.contiguous().view(torch.uint8).numpy())
    return int.from_bytes(digest.digest()[:8], "big") >> 1
