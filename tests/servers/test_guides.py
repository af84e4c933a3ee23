"""docs/migrate-rl.md."""

import os

import pytest
import torch
import transformers

import sglang_compat as sc
from examples import rollout
from matrix.paths import ROOT
from tests import models
from tests.docs import rl_guide, run_example, with_options
from tests.servers.setup import OPTIONS, status_of

pytestmark = [pytest.mark.server, pytest.mark.slow, pytest.mark.on("newest")]

# The newest release has only the option.
OLD_VARIABLE = "SGLANG_PREFILL_DELAYER_MAX_DELAY_PASSES"
ITS_OPTION = "prefill_delayer_max_delay_passes"


@pytest.mark.updates
def test_the_rl_guide(monkeypatch):
    path = models.saved("Qwen3")
    policy = transformers.Qwen3ForCausalLM.from_pretrained(path).float().requires_grad_(False)
    old_tokens = rollout.expected_tokens(policy)
    torch.manual_seed(0)
    rollout.train_step(policy)
    new_tokens = rollout.expected_tokens(policy)
    assert new_tokens[0] != old_tokens[0]  # or the guide's own check could not fail

    for name in ("launch", "server_args"):
        monkeypatch.setattr(sc, name, with_options(getattr(sc, name), OPTIONS))
    os.environ[OLD_VARIABLE] = "7"
    guide = {"policy": policy}
    *steps, final_check = rl_guide(ROOT)
    try:
        for code in steps:
            run_example(code, path, guide)
        check_options(guide)
        check_server(guide["client"], new_tokens)
        run_example(final_check, path, guide)
    finally:
        if "server" in guide:
            guide["server"].close()
    check_symbols(guide)
    check_workers(guide["runtime_env"]["env_vars"], path)


def check_options(guide):
    assert guide["from_user"] == {"cuda_graph_max_bs": 8, "max_loras_per_batch": 2}
    assert guide["loras"] == 4
    assert (guide["all_options"]["port"], guide["all_options"]["max_device_loras"]) == (31000, 4)


def check_server(client, new_tokens):
    info = client.info()
    assert (info["cuda_graph_max_bs_decode"], info["max_device_loras"]) == (8, 4)
    assert rollout.rollout(client) == new_tokens
    for route in ("/abort_request", "/flush_cache"):
        assert status_of(client.url + route, body=b'{"rid": "none"}') == 200
    assert status_of(client.url + "/pause_generation") == 401
    for route in ("/pull_weights", "/post_process_weights"):
        with pytest.raises(sc.UnknownOptionError, match=route):
            client.request(route, {})


def check_symbols(guide):
    weight = torch.arange(6.0).view(2, 3)
    ((name, unpacked),) = guide["Bucket"](named_tensors=[("weight", weight)]).reconstruct_tensors()
    assert name == "weight"
    assert torch.equal(unpacked, weight)
    serializer = guide["Serializer"]
    assert serializer.deserialize(serializer.serialize([1, 2])) == [1, 2]


def check_workers(forwarded, path):
    def option_in_a_worker(variables):
        os.environ.pop("SGLANG_COMPAT_STATE", None)
        os.environ.update(variables)
        return sc.resolved(sc.server_args(model_path=path), ITS_OPTION)

    assert OLD_VARIABLE not in os.environ
    assert option_in_a_worker({}) != 7
    assert option_in_a_worker(forwarded) == 7
