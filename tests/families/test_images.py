"""Images for the Qwen vision models."""

import pytest
import torch

import sglang_compat as sc
from sglang_compat._draft.check import assess
from sglang_compat._draft.reading import read_draft, read_target
from tests import models
from tests.draft_checks import made_up
from tests.families import kernels
from tests.families.cases import case
from tests.families.checkpoints import (
    IMAGE,
    USUAL,
    VIDEO,
    VISION_END,
    VISION_START,
    checkpoint,
    with_config,
)
from tests.families.pictures import ROWS, batch_of, distance_with_images

CASES = [
    case("Qwen2.5-VL", "images", on=USUAL),
    case("Qwen3-VL", "images"),
    case("Qwen3-VL-MoE", "images"),
    case("Qwen3.5", "images", on=USUAL),
    case("Qwen3.5-MoE", "images"),
]


@pytest.mark.parametrize("family", CASES, indirect=True)
def test_rows_with_several_images_and_with_none(family):
    path, options = family
    with sc.load_target(path, layers=[0, 2, 3], **options) as target:
        for rows in (ROWS, ROWS[-1:]):  # the second call has other pixels under the same tokens
            batch = batch_of(path, rows)
            out = target.capture(**batch, logits=True)
            assert distance_with_images(path, target.layers, out, rows) < 1e-4


@pytest.mark.parametrize("family", CASES[1:3], indirect=True)
def test_a_draft_gets_the_visual_features_of_the_release_that_it_was_trained_on(
    family, monkeypatch
):
    from sglang.srt.models.qwen3_vl import Qwen3LLMModel
    from sglang.srt.models.qwen3_vl_moe import Qwen3MoeLLMModel

    for model in (Qwen3LLMModel, Qwen3MoeLLMModel):
        monkeypatch.setattr(model, "forward", model.forward)  # the repair is undone afterwards
    path, options = family
    own, key = sc.get_release(), "sglang_compat_visual_features"
    other = "0.5.14" if own.since("0.5.19") else "1.0.1"

    def repairs(config, release):
        return assess(read_draft(config), read_target(path), sc.get_release(release)).repairs

    with sc.load_target(path, layers=[0, 1, 2], **options) as target:
        config = target.draft_config(made_up.EAGLE3)
        assert not repairs(config, own).visual_change
        assert (key,) in [problem.names for problem in sc.check_draft(config, path, other)]
        out = target.capture(**batch_of(path, ROWS))
        assert distance_with_images(path, target.layers, out, ROWS, as_on=other) > 0.01

        repairs({**config, key: not config[key]}, own)(None)
        out = target.capture(**batch_of(path, ROWS), logits=True)
        assert distance_with_images(path, target.layers, out, ROWS, as_on=other) < 1e-4


@pytest.mark.on("0.5.14", "newest")
@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("Qwen3-VL", "mrope_interleaved", None),
        ("Qwen3-VL", "mrope_section", None),
        ("Qwen3-VL", "mrope_section", [24, 20, 20]),
        ("Qwen3.5", "mrope_interleaved", None),
        ("Qwen2.5-VL", "mrope_interleaved", True),
    ],
)
def test_rope_settings_that_sglang_reads_differently(load, tmp_path, monkeypatch, name, key, value):
    def change(config):
        rope = config["text_config"]["rope_parameters"]
        rope[key] = value
        if value is None:
            del rope[key]

    kernels.gated_delta(monkeypatch)
    path = with_config(checkpoint(name), tmp_path, change)
    target = load(path, layers=[2], max_total_tokens=256)
    text = [[9, 10, 11]]
    out = target.capture(torch.tensor(text))
    assert distance_with_images(checkpoint(name), [2], out, text) < 1e-4
    with pytest.raises(sc.UnsupportedError, match=key):
        target.capture(**batch_of(checkpoint(name), ROWS))


@pytest.mark.on("0.5.14", "newest")
class TestBadInput:
    @pytest.fixture(scope="class")
    @staticmethod
    def target():
        with sc.load_target(checkpoint("Qwen3-VL"), layers=[2], **models.CPU) as target:
            yield target

    def test_blank_images_of_two_shapes_are_not_taken_for_one(self, target):
        path, rows = checkpoint("Qwen3-VL"), [[5, (4, 2), 6, (2, 4), 7]]
        out = target.capture(**batch_of(path, rows, scale=0))
        assert distance_with_images(path, [2], out, rows, scale=0) < 1e-4

    @pytest.mark.parametrize(
        ("name", "change", "message"),
        [
            ("pixel_values", lambda pixels: None, "pixel_values is NoneType"),
            ("pixel_values", lambda pixels: pixels[1:], r"needs floats of \[24, 96\]"),
            ("pixel_values", lambda pixels: pixels[:, 1:], r"needs floats of \[24, 96\]"),
            ("pixel_values", lambda pixels: pixels.byte(), "torch.uint8"),
            ("pixel_values", lambda pixels: pixels / 0, "NaN or infinity"),
            ("image_grid_thw", lambda grid: None, "give image_grid_thw"),
            ("image_grid_thw", lambda grid: grid[0], r"\[images, 3\]"),
            ("image_grid_thw", lambda grid: torch.tensor([[1, 8, 3]]), "multiples of 2"),
            ("image_grid_thw", lambda grid: torch.tensor([[2, 2, 6]]), "one frame"),
            ("image_grid_thw", lambda grid: torch.tensor([[1, 2, 6]] * 2), r"1 image\(s\), and .* has 2"),
            ("attention_mask", lambda mask: torch.arange(10)[None] < 6, "4 tokens for image 0.* needs 6"),
            ("input_ids", lambda ids: ids.masked_fill(ids == IMAGE, 9), r"0 image\(s\)"),
            ("input_ids", lambda ids: ids.masked_fill(ids == VISION_START, 9), "vision start token"),
            ("input_ids", lambda ids: ids.masked_fill(ids == VISION_END, VIDEO), "video or audio"),
        ],
    )  # fmt: skip
    def test_tokens_and_pixels_that_do_not_match(self, target, name, change, message):
        batch = batch_of(checkpoint("Qwen3-VL"), [[5, (4, 6), 7]])
        with pytest.raises(sc.CompatError, match=message):
            target.capture(**{**batch, name: change(batch[name])})

    def test_image_tokens_without_pixels(self, target):
        with pytest.raises(sc.CompatError, match="Also give pixel_values"):
            target.capture(torch.tensor([[VISION_START, IMAGE, VISION_END]]))


@pytest.mark.on("0.5.14", "newest")
def test_other_models_refuse_pixels(load):
    with pytest.raises(sc.UnsupportedError, match="only with the Qwen vision models"):
        load().capture(models.token_ids(1, 3), pixel_values=torch.zeros(4, 96))
