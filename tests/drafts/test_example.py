"""examples/train_draft.py, on three questions."""

import os
import re
import subprocess
import sys

import pytest

import sglang_compat as sc
from matrix.paths import ROOT


@pytest.mark.slow
@pytest.mark.on("0.5.9", "newest")
def test_the_example_serves_a_draft_that_has_learned_its_answers(tmp_path):
    del os.environ["HF_HUB_OFFLINE"]  # it loads SmolLM2 by its name
    short = ["--topics", "1", "--tokens", "13", "--steps", "100", "--out", tmp_path]
    command = [sys.executable, ROOT / "examples" / "train_draft.py", *short]
    output = subprocess.check_output(command, text=True)
    lengths = dict(re.findall(r"accept length on (.+): (\S+)", output))
    assert float(lengths["training questions"]) > 3.5 > float(lengths["new topics"]) > 1
    assert sc.check_draft(tmp_path, release="1.0.1") == ()
