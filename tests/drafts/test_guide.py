"""The example of docs/serve-a-draft.md."""

import shutil

import pytest

import sglang_compat as sc
from tests import docs
from tests.drafts import serving, toys


@pytest.mark.slow
@pytest.mark.on("0.5.9", "newest")
def test_the_guide_serves_a_draft_and_counts_its_accept_length(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(toys.eagle3(), "draft")
    monkeypatch.setattr(sc, "launch", docs.with_options(sc.launch, serving.CPU))
    namespace = {"your_prompt": toys.prompts()[0]}
    (example,) = docs.blocks_of("serve-a-draft.md")
    docs.run_example(example, toys.target(), namespace)
    assert 0.97 * serving.BEST < namespace["accept_length"] <= serving.BEST
