"""An `Engine` and its tokenizer manager, called as on another release."""

import base64
import json
import subprocess
import sys

import numpy
import pytest

import sglang_compat as sc
from matrix.paths import ROOT
from sglang_compat._releases import fields as table
from tests.servers import probing

pytestmark = [pytest.mark.on("0.5.9", "0.5.14", "newest"), pytest.mark.slow]


def test_calls_keep_their_meaning(tmp_path):
    is_old = sc.get_release().has(table.EXPERTS_ARE_A_TENSOR)
    written_for, place_of_return_logprob = ("1.0.1", "10") if is_old else ("0.5.9", "7")
    command = ["-m", "tests.servers.field_calls", tmp_path, written_for, place_of_return_logprob]
    subprocess.run([sys.executable, *command], cwd=ROOT, check=True, timeout=600)
    facts = json.loads((tmp_path / "facts.json").read_text())

    assert facts["logprobs"] == [3, 3]
    assert facts["ids"] == [[58, 32, 44]] * 4
    assert facts["streamed"][:3] == [58, 32, 44]
    assert len(facts["streamed"]) == 20
    for name in ("penalty",) if is_old else ("penalty", "start"):
        assert facts[name].startswith("UnsupportedError")
        assert "ignores it" in facts[name]
    shape = (
        len(probing.CASES["ids"].body["input_ids"]) + 2,
        probing.LAYERS,
        probing.CHOSEN_EXPERTS,
    )
    experts = facts["experts"]
    if is_old:
        experts = numpy.frombuffer(base64.b64decode(experts), numpy.int32).reshape(shape)
        assert len(base64.b64decode(facts["start"])) == experts[2:].nbytes
    assert numpy.shape(experts) == shape
    assert sorted(experts[2][0]) == [0, 3]

    assert all(any((tmp_path / name).iterdir()) for name in ("by name", "by request"))
    assert facts["load"] == [[0, 0]]
    assert facts["is_updated"]
    assert facts["first_after_update"] == probing.WORDS - 1 - 58  # the head's rows are reversed
