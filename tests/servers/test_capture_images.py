"""Images through the capture server."""

import base64
import io
import shutil

import pytest
import torch
import transformers

import sglang_compat as sc
from tests import models
from tests.families.checkpoints import IMAGE, VIDEO, VISION_END, VISION_START, checkpoint
from tests.families.pictures import ROWS, batch_of, distance_with_images
from tests.servers.capturing import CAPTURE_OPTIONS

pytestmark = [pytest.mark.capture, pytest.mark.slow, pytest.mark.on("0.5.14", "newest")]
LAYERS = [0, 2, 3]


def processor():
    """SGLang's server loads one for any vision model."""
    from tokenizers import Tokenizer
    from tokenizers.models import WordLevel

    special = {
        IMAGE: "<|image_pad|>",
        VIDEO: "<|video_pad|>",
        VISION_START: "<|vision_start|>",
        VISION_END: "<|vision_end|>",
    }
    words = {special.get(token, f"w{token}"): token for token in range(max(special) + 1)}
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(WordLevel(words, unk_token="w0")),
        eos_token="w2",
        pad_token="w0",
        additional_special_tokens=list(special.values()),
    )
    size = {"shortest_edge": 64, "longest_edge": 4096}
    images = transformers.Qwen2VLImageProcessor(patch_size=4, size=size)
    return transformers.Qwen3VLProcessor(images, tokenizer, transformers.Qwen3VLVideoProcessor())


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vision")
    path = str(shutil.copytree(checkpoint("Qwen3-VL"), folder / "model"))
    processor().save_pretrained(path)
    options = {**CAPTURE_OPTIONS, "chunked_prefill_size": 8, "skip_tokenizer_init": False}
    with sc.launch_target(
        path, layers=LAYERS, sink=folder, skip_server_warmup=True, **options
    ) as server:
        server.timeout = 120
        yield server, path, folder


def test_rows_with_several_images_and_with_none(served):
    server, path, _ = served
    for rows in (ROWS, ROWS[-1:], ROWS):  # other pixels under the same tokens, and then a repeat
        out = server.capture(**batch_of(path, rows))
        assert distance_with_images(path, LAYERS, out, rows) < 1e-4


def test_tokens_and_pixels_that_do_not_match(served):
    server, path, _ = served
    batch = batch_of(path, [[5, (4, 6), 7]])
    with pytest.raises(sc.CompatError, match="pixel_values"):
        server.capture(batch["input_ids"])
    with pytest.raises(sc.CompatError, match="image_grid_thw"):
        server.capture(**{**batch, "image_grid_thw": torch.tensor([[1, 2, 6]] * 2)})
    forged = {"input_ids": batch["input_ids"], "images": ["AAAA"]}
    assert "must be safetensors" in server.request("/capture", forged)


def test_a_text_without_tokens_fails_alone(served):
    specs = [{"sample_id": name} for name in ("empty", "words")]
    rows = served[0].generate(text=["", "w5"], spec_capture=specs)
    assert ["error" in row["meta_info"]["spec_capture"] for row in rows] == [True, False]


def test_a_named_sample_whose_image_the_server_processes(served):
    from PIL import Image

    server, path, folder = served
    picture, file = Image.effect_noise((24, 16), 60).convert("RGB"), io.BytesIO()
    picture.save(file, "PNG")
    text = "w5<|vision_start|><|image_pad|><|vision_end|>w7"
    data = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    reply = server.generate(text=text, image_data=data, spec_capture={"sample_id": "picture"})
    assert "error" not in reply["meta_info"]["spec_capture"]
    inputs = processor()(text=[text], images=[picture], return_tensors="pt")
    with torch.no_grad():
        expected = models.reference(path).model(**inputs).last_hidden_state
    found = sc.read_sample(folder / "picture.safetensors").tensors["last_hidden"]
    assert (found - expected).abs().max() < 1e-3
