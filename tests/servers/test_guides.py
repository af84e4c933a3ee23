"""docs/rollouts.md."""

import pytest
import safetensors.torch
import torch
import transformers

import sglang_compat as sc
from examples import rollout
from tests import models
from tests.docs import blocks_of, run_example, with_options
from tests.servers.setup import OPTIONS, status_of

pytestmark = [pytest.mark.server, pytest.mark.slow, pytest.mark.on("newest")]


@pytest.mark.updates
def test_the_rollouts_guide(monkeypatch, tmp_path):
    path = models.saved("Qwen3")
    policy = transformers.Qwen3ForCausalLM.from_pretrained(path).float().requires_grad_(False)
    old_tokens = rollout.expected_tokens(policy)
    torch.manual_seed(0)
    rollout.train_step(policy)
    new_tokens = rollout.expected_tokens(policy)
    assert new_tokens[0] != old_tokens[0]

    step, asynchronous, extension, call = blocks_of("rollouts.md")
    (tmp_path / "sync.py").write_text(extension)
    monkeypatch.syspath_prepend(tmp_path)
    options = {**OPTIONS, "worker_extension": "sync:Extension"}
    monkeypatch.setattr(sc, "launch", with_options(sc.launch, options))
    file = tmp_path / "step-2.safetensors"
    safetensors.torch.save_file({"model.norm.weight": torch.ones(models.HIDDEN)}, file)
    guide = {"policy": policy}
    try:
        run_example(step + asynchronous, path, guide)
        assert guide["reply"]["output_ids"] == guide["replies"][0]["output_ids"] == new_tokens[:8]
        check_server(guide["server"])
        run_example(call.replace(file.name, str(file)), path, guide)
        assert guide["counts"] == [1]
    finally:
        if "server" in guide:
            guide["server"].close()


def check_server(server):
    assert server.info()["cuda_graph_max_bs_decode"] == 8
    for route in ("/abort_request", "/flush_cache"):
        assert status_of(server.url + route, body=b'{"rid": "none"}') == 200
    assert status_of(server.url + "/pause_generation") == 401
    for route in ("/pull_weights", "/post_process_weights"):
        with pytest.raises(sc.UnknownOptionError, match=route):
            server.request(route, {})
