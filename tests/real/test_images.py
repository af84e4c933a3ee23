"""Image inputs that are refused before they reach SGLang. tests/families runs whole models."""

from types import SimpleNamespace

import pytest
import torch

import sglang_compat as sc
from sglang_compat._model.inputs import Sequence, images_of

pytestmark = pytest.mark.target
START, IMAGE = 8, 9
VISION = SimpleNamespace(problem="", merge=2, patch_values=3, image_token=IMAGE, start_token=START)


def images_in(ids, dtype=torch.float32):
    pixels, grid = torch.ones(4, 3).to(dtype), torch.tensor([[1, 2, 2]])
    return images_of([Sequence(0, 0, ids)], pixels, grid, VISION)


def test_a_row_that_was_cut_just_before_its_second_image():
    (image,) = images_in([START, IMAGE, 5])[0]
    assert (image.start, image.length) == (1, 1)
    with pytest.raises(sc.CompatError, match="ends with the vision start token"):
        images_in([START, IMAGE, 5, START])


def test_pixels_of_8_bits():
    with pytest.raises(sc.CompatError, match="16 bits or more"):
        images_in([START, IMAGE, 5], torch.float8_e4m3fn)
