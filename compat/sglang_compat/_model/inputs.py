"""A trainer's padded batch, checked, as the sequences and images that are really there."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from itertools import count, groupby, islice
from typing import NamedTuple

import torch

from .._base.errors import CompatError, refusal


class IgnoredWindow(NamedTuple):
    """A length beyond which SGLang would compute wrong states, such as a window that it ignores."""

    kind: str
    size: int
    remedy: str


class Vision(NamedTuple):
    image_token: int
    start_token: int
    merge: int  # one token covers merge x merge patches
    patch_values: int  # the width of one row of pixel_values
    problem: str = ""  # why this target cannot take images, if it cannot


class Limits(NamedTuple):
    vocabulary: int
    media_tokens: tuple[int, ...]
    context: int
    models_context: int  # the most that context_length can be
    tokens: int  # in one pass
    sequences: int  # in one pass
    page: int
    window: IgnoredWindow | None = None
    vision: Vision | None = None


class Sequence(NamedTuple):
    row: int
    start: int
    ids: list[int]

    @property
    def place(self) -> tuple[int, slice]:
        """Its index in a padded batch."""
        return self.row, slice(self.start, self.start + len(self.ids))


class Image(NamedTuple):
    pixels: torch.Tensor  # [patches, values of a patch], on the CPU
    grid: tuple[int, int, int]  # patches in time, height and width
    start: int  # of its tokens, in the sequence without its padding
    length: int
    digest: int  # 63 bits, of the pixels and the grid


def _invalid(name: str, message: str) -> CompatError:
    return refusal("invalid", name, message)


def text_tokens(limits: Limits, length: int) -> list[int]:
    """Ordinary tokens, spread over the vocabulary."""
    spread = ((100 + 37 * step) % limits.vocabulary for step in count())
    return list(islice((token for token in spread if token not in limits.media_tokens), length))


def sequences_of(
    input_ids: torch.Tensor,
    attention_mask: torch.Tensor | None,
    limits: Limits,
    *,
    with_images: bool = False,
) -> list[Sequence]:
    """Rows that are all padding are left out. Ids under the padding may be anything.

    `with_images` lets image tokens through, for `images_of` to check.
    """
    check_tensors(input_ids, attention_mask)
    rows = input_ids.tolist()
    masks = [None] * len(rows) if attention_mask is None else attention_mask.tolist()
    found = []
    for row, (ids, mask) in enumerate(zip(rows, masks, strict=True)):
        start, end = (0, len(ids)) if mask is None else unpadded_span(row, mask)
        if end > start:
            sequence = Sequence(row, start, ids[start:end])
            _check_sequence(sequence, limits)
            _check_media(sequence, limits, with_images)
            found.append(sequence)
    return found


def batch_of(
    input_ids: torch.Tensor,
    attention_mask: torch.Tensor | None,
    pixel_values: torch.Tensor | None,
    image_grid_thw: torch.Tensor | None,
    limits: Limits,
) -> tuple[list[Sequence], dict[int, list[Image]]]:
    """The checked sequences, and the images of each row that has any."""
    with_images = pixel_values is not None or image_grid_thw is not None
    sequences = sequences_of(input_ids, attention_mask, limits, with_images=with_images)
    if not with_images:
        return sequences, {}
    return sequences, images_of(sequences, pixel_values, image_grid_thw, limits.vision)


def in_parts(
    sequences: list[Sequence], size_of: Callable[[Sequence], int], most_size: int, most_count: int
) -> Iterator[list[Sequence]]:
    """Consecutive sequences, as many at a time as both limits allow, and at least one."""
    part: list[Sequence] = []
    used = 0
    for sequence in sequences:
        size = size_of(sequence)
        if part and (used + size > most_size or len(part) == most_count):
            yield part
            part, used = [], 0
        part.append(sequence)
        used += size
    if part:
        yield part


def vocabulary_of(vocabulary: object, limits: Limits) -> torch.Tensor:
    """The checked ids whose logits are wanted."""
    if not isinstance(vocabulary, torch.Tensor):
        kind = type(vocabulary).__name__
        raise _invalid("vocabulary", f"vocabulary must be a tensor, not {kind}. Use torch.tensor.")
    if vocabulary.dtype == torch.bool:
        message = "vocabulary is a mask. Give token ids, as in mask.nonzero().flatten()."
        raise _invalid("vocabulary", message)
    is_integer = not (vocabulary.is_floating_point() or vocabulary.is_complex())
    if vocabulary.dim() != 1 or not is_integer or not len(vocabulary):
        message = (
            f"vocabulary is {vocabulary.dtype} of the shape {list(vocabulary.shape)}. "
            "Give one or more integer token ids, in one dimension."
        )
        raise _invalid("vocabulary", message)
    ids = vocabulary.long()
    for token in map(int, ids.aminmax()):
        if not 0 <= token < limits.vocabulary:
            message = f"vocabulary contains {token}. Give ids from 0 to {limits.vocabulary - 1}."
            raise _invalid("vocabulary", message)
    return ids


def check_tensors(input_ids: object, mask: object) -> None:
    if not isinstance(input_ids, torch.Tensor):
        kind = type(input_ids).__name__
        raise _invalid("input_ids", f"input_ids must be a tensor, not {kind}. Use torch.tensor.")
    if input_ids.dim() != 2:
        shape = list(input_ids.shape)
        raise _invalid("input_ids", f"input_ids has the shape {shape}. Give [batch, sequence].")
    if input_ids.is_floating_point() or input_ids.is_complex() or input_ids.dtype == torch.bool:
        raise _invalid("input_ids", f"input_ids is {input_ids.dtype}. Give integer token ids.")
    if mask is not None and (not isinstance(mask, torch.Tensor) or mask.shape != input_ids.shape):
        found = list(mask.shape) if isinstance(mask, torch.Tensor) else type(mask).__name__
        message = f"attention_mask is {found}. Give a tensor of the shape {list(input_ids.shape)}."
        raise _invalid("attention_mask", message)


def unpadded_span(row: int, mask: list[float]) -> tuple[int, int]:
    length = mask.count(1)
    if length + mask.count(0) != len(mask):
        message = (
            f"Row {row} of attention_mask has values other than 0 and 1. If it packs several "
            "sequences, give each one its own row."
        )
        raise _invalid("attention_mask", message)
    start = mask.index(1) if length else 0
    if 0 in mask[start : start + length]:
        message = (
            f"Row {row} of attention_mask has a 0 between two 1s. "
            "Pad on the left or the right only."
        )
        raise _invalid("attention_mask", message)
    return start, start + length


def _check_media(sequence: Sequence, limits: Limits, with_images: bool) -> None:
    row, _, ids = sequence
    found = {token for token in limits.media_tokens if token in ids}
    if limits.vision is None and found:
        message = (
            f"Row {row} contains an image, video or audio token. For this model, capture takes "
            "text only."
        )
    elif limits.vision is not None and found - {limits.vision.image_token}:
        message = f"Row {row} contains a video or audio token. capture takes text and images only."
    elif found and not with_images:
        message = f"Row {row} contains image tokens. Also give pixel_values and image_grid_thw."
    else:
        return
    raise refusal("unsupported", "input_ids", message)


def _check_sequence(sequence: Sequence, limits: Limits) -> None:
    row, _, ids = sequence
    for token in (min(ids), max(ids)):
        if not 0 <= token < limits.vocabulary:
            raise _invalid(
                "input_ids",
                f"Row {row} of input_ids contains {token}, outside the vocabulary of 0 to "
                f"{limits.vocabulary - 1}. Use this model's tokenizer, and mask any padding.",
            )
    if limits.window is not None and len(ids) > limits.window.size:
        kind, size, remedy = limits.window
        message = (
            f"Row {row} has {len(ids)} tokens, but SGLang does not apply this model's {kind} of "
            f"{size} correctly. Shorten the row to {size} tokens, or {remedy}."
        )
        raise refusal("unsupported", "input_ids", message)
    if len(ids) > limits.context:
        remedy = (
            f"or load the target with a context_length of up to {limits.models_context}"
            if len(ids) <= limits.models_context
            else f"since the model itself takes at most {limits.models_context}"
        )
        message = f"Row {row} has {len(ids)} tokens, but context_length allows {limits.context}."
        raise _invalid("input_ids", f"{message} Shorten it, {remedy}.")
    if len(ids) > limits.tokens:
        message = (
            f"Row {row} has {len(ids)} tokens, but max_total_tokens allows {limits.tokens}. "
            "Shorten it, or load the target with a larger max_total_tokens. If memory is the "
            "limit, also give a larger mem_fraction_static or tp_group."
        )
        raise _invalid("input_ids", message)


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


def _checked_pixels(given: torch.Tensor, patches: int, vision: Vision) -> torch.Tensor:
    shape = [patches, vision.patch_values]
    is_tensor = isinstance(given, torch.Tensor)
    if not is_tensor or list(given.shape) != shape or not given.is_floating_point():
        found = f"{given.dtype} of {list(given.shape)}" if is_tensor else type(given).__name__
        message = (
            f"pixel_values is {found}, but image_grid_thw needs floats of {shape}. "
            "Give both as this model's processor returned them."
        )
        raise _invalid("pixel_values", message)
    if given.element_size() < 2:
        message = f"pixel_values is {given.dtype}. Give floats of 16 bits or more."
        raise _invalid("pixel_values", message)
    if not given.isfinite().all():
        raise _invalid("pixel_values", "pixel_values contains NaN or infinity. Check the images.")
    return given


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
