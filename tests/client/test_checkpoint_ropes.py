"""An update from disk must have the server's rope, in the spelling of any Transformers."""

import json
import struct

import pytest

import sglang_compat as sc
from sglang_compat._client.updates import checkpoints

YARN = {"rope_type": "yarn", "factor": 4.0}
OLD = {"rope_theta": 1e6, "rope_scaling": YARN}


def compare(tmp_path, served, new, overrides="{}"):
    header = json.dumps({"w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}).encode()
    (tmp_path / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + b"0")
    read = []
    for config in (served, new):
        (tmp_path / "config.json").write_text(json.dumps(config))
        read.append(checkpoints.read(str(tmp_path)))
    try:
        read[0].require_same_rope(read[1], "step-2", overrides)
    except sc.ConflictError as error:
        return str(error)
    return "accepted"


@pytest.mark.parametrize(
    ("served", "new", "outcome"),
    [
        (OLD, {"rope_parameters": {**YARN, "rope_theta": 1000000}}, "accepted"),
        (OLD, {"text_config": {"rope_parameters": {"full_attention": {**YARN, "rope_theta": 1e6}}}}, "accepted"),
        (OLD, {"rope_theta": 1e6, "rope_parameters": {"main": {}, "compress": YARN}}, "accepted"),
        (OLD, {}, "accepted"),
        ({"rope_scaling": YARN}, OLD, "accepted"),
        (OLD, {**OLD, "rope_theta": 1e4}, "base is 10000.0 in step-2"),
        (OLD, {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}}, "factor is 1 in step-2"),
    ],
)  # fmt: skip
def test_only_a_stated_difference_is_refused(tmp_path, served, new, outcome):
    assert outcome in compare(tmp_path, served, new)


def test_an_override_replaces_both_ropes(tmp_path):
    assert compare(tmp_path, {"rope_theta": 1e6}, OLD, json.dumps(OLD)) == "accepted"
