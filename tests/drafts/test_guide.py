"""The examples of the README and of docs/serve-a-draft.md."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import sglang_compat as sc
from tests import docs, models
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


@pytest.mark.slow
@pytest.mark.on("0.5.9", "newest")
def test_the_readme_exports_a_draft_and_serves_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trained = shutil.copytree(toys.eagle3(), "my-draft")
    config_file = Path(trained, "config.json")
    config = json.loads(config_file.read_text())
    del config["eagle_config"]  # so that only draft_config can name the layers
    for_target = {**models.CPU, "layers": toys.LAYERS}
    monkeypatch.setattr(sc, "load_target", docs.with_options(sc.load_target, for_target))
    monkeypatch.setattr(sc, "launch", docs.with_options(sc.launch, serving.CPU))
    prompt = toys.prompts()[0]
    namespace = {"input_ids": torch.tensor([prompt]), "attention_mask": None}
    namespace |= {"config": config, "prompt": prompt}
    train, serve = docs.blocks_of("../README.md")

    docs.run_example(train, toys.target(), namespace)
    config_file.write_text(json.dumps(namespace["config"]))
    docs.run_example(serve, toys.target(), namespace)
    assert serving.accept_length([namespace["reply"]]) > 3
