"""Batches with images, as a processor makes them. A row lists tokens, and each image's grid."""

import contextlib

import torch

import sglang_compat as sc
from tests import models
from tests.families.checkpoints import IMAGE, VISION_END, VISION_START

ROWS = [[5, (4, 6), 6, 7, (2, 2), 8], [9, 10, 11], [(4, 2), 12]]


def _rows_of(path, rows, scale):
    tower = models.reference(path).config.vision_config
    values = 3 * tower.temporal_patch_size * tower.patch_size**2
    generator = torch.Generator().manual_seed(len(rows))
    for row in rows:
        ids, grids = [], [(1, *item) for item in row if isinstance(item, tuple)]
        for item in row:
            is_image = isinstance(item, tuple)
            ids += (
                [VISION_START, *[IMAGE] * (item[0] * item[1] // 4), VISION_END]
                if is_image
                else [item]
            )
        pixels = torch.randn(sum(h * w for _, h, w in grids), values, generator=generator)
        yield torch.tensor(ids), scale * pixels, torch.tensor(grids, dtype=torch.long).view(-1, 3)


def batch_of(path, rows, scale=1):
    """Padded on the left, with image tokens, which the mask must hide."""
    ids, pixels, grids = zip(*_rows_of(path, rows, scale), strict=True)
    longest = max(map(len, ids))
    padded = [torch.nn.functional.pad(row, (longest - len(row), 0), value=IMAGE) for row in ids]
    return {
        "input_ids": torch.stack(padded),
        "attention_mask": torch.stack([torch.arange(longest) >= longest - len(row) for row in ids]),
        "pixel_values": torch.cat(pixels),
        "image_grid_thw": torch.cat(grids),
    }


def distance_with_images(path, layers, captured, rows, scale=1, as_on=None):
    worst = 0.0
    for row, (ids, pixels, grids) in enumerate(_rows_of(path, rows, scale)):
        images = {"pixel_values": pixels, "image_grid_thw": grids}
        images["mm_token_type_ids"] = (ids == IMAGE).int()[None]
        with _entering_states(path) as entering:
            by_layer, *others = models.states(path, ids, **(images if len(grids) else {}))
        if sc.get_release(as_on).since(
            "0.5.19"
        ):  # with what Qwen3-VL adds between its first layers
            by_layer = [*entering[1:], by_layer[-1]]
        expected = (torch.cat([by_layer[layer] for layer in layers], -1), *others)
        for output, states in zip(captured, expected, strict=True):
            if output is not None:
                difference = (output[row, -len(ids) :] - states).abs().nan_to_num(torch.inf)
                worst = max(worst, difference.max().item())
    return worst


@contextlib.contextmanager
def _entering_states(path):
    entering = []
    with contextlib.ExitStack() as stack:
        for layer in models.reference(path).model.language_model.layers:
            hook = layer.register_forward_pre_hook(
                lambda _, args: entering.append(args[0][0].clone())
            )
            stack.enter_context(hook)
        yield entering
