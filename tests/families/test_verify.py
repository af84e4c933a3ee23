"""`verify` on a family whose config class SGLang replaces with its own."""

import json

import pytest

from tests.families.checkpoints import checkpoint
from tests.real.test_verify import verify  # noqa: F401


@pytest.mark.on("0.5.14", "newest")
def test_a_vision_model_up_to_its_last_layer(verify):  # noqa: F811
    status, report, _ = verify(checkpoint("Qwen3-VL"), "--layers", "1", "3", "--json")
    assert status == 0
    assert "layer 3" in json.dumps(report)
