"""The images of a batch, as Transformers' processors give them, checked against its tokens."""

from __future__ import annotations

import hashlib
from itertools import groupby
from typing import Any, NamedTuple

import torch

from .._errors import CompatError, refusal
from .families.vision import Vision
from .inputs import Sequence


class Image(NamedTuple):
    pixels: torch.Tensor  # [patches, values of a patch], on the CPU
    grid: tuple[int, int, int]  # patches in time, height and width
    start: int  # of its tokens, in the sequence without its padding
    length: int
    digest: int  # 63 bits, of the pixels and the grid


def _invalid(name: str, message: str) -> CompatError:
    return refusal("invalid", name, message)


def images_of(
    sequences: list[Sequence], pixel_values: Any, image_grid_thw: Any, vision: Vision | None
) -> dict[int, list[Image]]:
    """The images of each row that has any. They are given in the order of their tokens."""
    if vision is None:
        message = "Images work only with the Qwen vision models. Leave out pixel_values."
        raise refusal("unsupported", "pixel_values", message)
    if vision.problem:
        raise refusal("unsupported", "pixel_values", vision.problem)
    grids = _grids(image_grid_thw, vision)
    patches = [time * height * width for time, height, width in grids]
    _check_pixels(pixel_values, sum(patches), vision)
    runs = [(sequence.row, *run) for sequence in sequences for run in _runs(sequence, vision)]
    if len(runs) != len(grids):
        message = (
            f"input_ids has the tokens of {len(runs)} image(s), and image_grid_thw has "
            f"{len(grids)}. Give what the processor returned, and do not truncate or mask an image."
        )
        raise _invalid("image_grid_thw", message)
    found: dict[int, list[Image]] = {}
    each_image = pixel_values.detach().cpu().split(patches)
    for index, (row, start, length) in enumerate(runs):
        pixels, grid = each_image[index], grids[index]
        if length != (expected := len(pixels) // vision.merge**2):
            message = (
                f"Row {row} of input_ids has {length} tokens for image {index}, whose grid "
                f"{list(grid)} needs {expected}. Give what the processor returned, and do not "
                "truncate or mask an image."
            )
            raise _invalid("input_ids", message)
        found.setdefault(row, []).append(Image(pixels, grid, start, length, _digest(pixels, grid)))
    return found


def _grids(given: Any, vision: Vision) -> list[tuple[int, int, int]]:
    if not torch.is_tensor(given) or given.shape[1:] != (3,) or given.is_floating_point():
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


def _check_pixels(given: Any, patches: int, vision: Vision) -> None:
    shape = [patches, vision.patch_values]
    is_tensor = torch.is_tensor(given)
    if not is_tensor or list(given.shape) != shape or not given.is_floating_point():
        found = f"{given.dtype} of {list(given.shape)}" if is_tensor else type(given).__name__
        message = (
            f"pixel_values is {found}, and image_grid_thw needs floats of {shape}. "
            "Give both as this model's processor returned them."
        )
        raise _invalid("pixel_values", message)
    if not given.isfinite().all():
        raise _invalid("pixel_values", "pixel_values holds NaN or infinity. Check the images.")


def _runs(sequence: Sequence, vision: Vision) -> list[tuple[int, int]]:
    """The start and length of each image's tokens."""
    runs, start = [], 0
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
            runs.append((start, length))
        start += length
    return runs


def _digest(pixels: torch.Tensor, grid: tuple[int, int, int]) -> int:
    digest = hashlib.sha256(repr((grid, pixels.dtype)).encode())
    digest.update(pixels.contiguous().view(torch.uint8).numpy())
    return int.from_bytes(digest.digest()[:8], "big") >> 1
