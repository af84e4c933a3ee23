"""Weight updates on several ranks, other kinds of model, an engine, and a stock server."""

import os
import subprocess
import sys

import pytest
import torch

import sglang_compat as sc
from examples import rollout
from matrix.paths import ROOT
from tests import models
from tests.fp8 import fp8_copy, quantise
from tests.ranks import on_ranks
from tests.servers.policies import (
    FORMS,
    ask,
    buckets,
    flattened,
    logprobs,
    serialized,
    serves,
    weights,
)
from tests.servers.setup import OPTIONS, as_flags, bind_two_ranks, free_port, running

pytestmark = [pytest.mark.updates, pytest.mark.slow, pytest.mark.on("0.5.14", "newest")]
NORM = "model.norm.weight"


@pytest.mark.on("newest")
def test_experts_on_two_ranks_from_two_trainer_ranks(tmp_path):
    bind_two_ranks()
    os.environ.update(
        TRITON_INTERPRET="1", SGLANG_EXTERNAL_MODEL_PACKAGE="tests.servers.cpu_experts"
    )
    path = models.saved("Qwen3Moe", num_hidden_layers=1)
    new = weights(path, 1)
    expert = "model.layers.0.mlp.experts.3.down_proj.weight"
    expected = models.damaged(path, tmp_path, lambda tensors: tensors.update(new))
    with sc.launch(path, tp_size=2, ep_size=2, skip_server_warmup=True, **OPTIONS) as server:
        server.timeout = 120

        def train(rank):
            for bucket in buckets(new, 2):
                server.update_weights_from_ranks(bucket)

        on_ranks(2, train, tmp_path)
        with pytest.raises(sc.RequestRefusedError, match="no weight named"):
            server.update_weights_from_tensor({expert.replace(".3.", ".4."): new[expert]})
        # Only the server's second rank gets the bad weight.
        both = serialized([(expert, -new[expert])]) + serialized([(expert, torch.ones(64, 64))])
        with pytest.raises(sc.RequestRefusedError, match=r"has the shape \[64, 64\].*unchanged"):
            server.update_weights_from_tensor(serialized_named_tensors=both)
        # As slime sends them: each rank gets a bucket of its own, and that may be empty.
        empty = {"flattened_tensor": torch.empty(0, dtype=torch.uint8), "metadata": []}
        own = flattened({expert: new[expert]})
        own["serialized_named_tensors"][:0] = serialized(empty)
        server.update_weights_from_tensor({expert: -new[expert]})
        server.update_weights_from_tensor(**own)
        # Transformers holds the experts fused, and this model's loader would drop them.
        with pytest.raises(
            sc.RequestRefusedError, match=r"no weight named .*experts\.gate_up_proj"
        ):
            server.update_weights_from_tensor(models.reference(path).state_dict())
        with pytest.raises(sc.RequestRefusedError):
            server.update_weights_from_tensor(
                serialized_named_tensors=[
                    FORMS["serialized"]({NORM: torch.ones(64)})["serialized_named_tensors"][0],
                    "AAAA",
                ]
            )
        assert serves(server, expected, {})


def test_a_tied_model_that_started_without_weights():
    """As ROLL starts its engines. Then only the model itself can say what it takes."""
    bind_two_ranks()
    shape = {"num_hidden_layers": 2, "tie_word_embeddings": True}
    path, empty = models.saved("Qwen3", **shape), models.saved("Qwen3", weights=False, **shape)
    new, output = weights(path, 1), "model.layers.0.self_attn.o_proj.weight"
    with sc.launch(empty, load_format="dummy", tp_size=2, **OPTIONS) as server:
        server.timeout = 60
        server.update_weights_from_tensor(
            {**new, "lm_head.weight": new["model.embed_tokens.weight"]}
        )
        for bad in (
            {"module." + NORM: new[NORM]},
            {output: torch.ones(64, 128)},
            {NORM: torch.ones(3)},
        ):
            with pytest.raises(sc.RequestRefusedError, match="weights are unchanged"):
                server.update_weights_from_tensor(bad)
        assert serves(server, path, new)
        server.update_weights_from_disk(path)
        assert serves(server, path, {})


def test_an_fp8_server_takes_quantised_weights_and_refuses_others(tmp_path):
    os.environ.update(TRITON_INTERPRET="1", SGLANG_EXTERNAL_MODEL_PACKAGE="tests.servers.cpu_fp8")
    shape = {
        "hidden_size": 128,
        "head_dim": 128,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
    }
    path = models.saved("Qwen3", initializer_range=0.05, num_hidden_layers=1, **shape)
    quantised, rounded = dict(weights(path, 1)), dict(weights(path, 1))
    quantise(quantised)
    quantise(rounded, keep_values=True)
    options = {**OPTIONS, "dtype": "float16", "skip_server_warmup": True}
    with sc.launch(fp8_copy(path, tmp_path), **options) as server:
        with pytest.raises(sc.RequestRefusedError, match="is bfloat16, but float8_e4m3fn"):
            server.update_weights_from_tensor({n: t.bfloat16() for n, t in rounded.items()})
        server.update_weights_from_tensor(quantised)
        value, token, _ = ask(server)["meta_info"]["output_token_logprobs"][0]
    assert abs(value - logprobs(path, rounded)[token]) < 0.2  # the activations are FP8 too
    assert abs(value - logprobs(path, {})[token]) > 1


ENGINE = """
import sglang_compat as sc
from tests import models
from tests.servers import start_up
from tests.servers.policies import serves, weights
from tests.servers.setup import OPTIONS

path = models.saved()
start_up.fork_workers_of_engines()
engine = sc.engine(model_path=path, **OPTIONS)
new = [(name, tensor.clone()) for name, tensor in weights(path, 1).items()]
print(engine.update_weights_from_tensor([("module." + name, tensor) for name, tensor in new]))
assert serves(engine, path, {})
print(engine.update_weights_from_tensor(new))
assert serves(engine, path, weights(path, 1))
engine.shutdown()
"""


def test_an_engine_has_the_layer():
    run = subprocess.run(
        [sys.executable, "-c", ENGINE],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert run.returncode == 0, run.stderr[-3000:]
    assert '(False, "The model takes no weight named module.' in run.stdout
    assert "(True, " in run.stdout


def test_a_stock_server_gets_the_checks_from_its_client(tmp_path):
    path, port = models.saved(), free_port()
    flags = as_flags({**OPTIONS, "model_path": path, "port": port, "admin_api_key": "k3y"})
    old, new = weights(path), weights(path, 1)
    with running(["-m", "sglang.launch_server", *flags], port, tmp_path / "log"):
        server = sc.connect(f"http://127.0.0.1:{port}", admin_api_key="k3y", timeout=60)
        for form in FORMS.values():
            with pytest.raises(sc.CompatError, match="no weight named module"):
                server.update_weights_from_tensor(**form({"module." + NORM: new[NORM]}))
            with pytest.raises(sc.CompatError, match=r"has the shape \[3\]"):
                server.update_weights_from_tensor(**form({NORM: torch.ones(3)}))
            with pytest.raises(sc.CompatError, match="is int8, but float32"):
                server.update_weights_from_tensor(**form({NORM: torch.ones(64, dtype=torch.int8)}))
        on_ranks(2, lambda rank: server.update_weights_from_ranks(weights(path, 2)), tmp_path)
        assert serves(server, path, weights(path, 2))
        with rollout.update_group(server, "stock") as broadcast:
            with pytest.raises(sc.CompatError, match="no weight named"):
                broadcast({"no": -new[NORM]})
            broadcast({NORM: new[NORM]})
        assert serves(server, path, {**weights(path, 2), NORM: new[NORM]})
        server.begin_weight_update("lost")
        server.update_weights_from_tensor({NORM: old[NORM] * 2})
        with pytest.warns(sc.CompatWarning, match="partly changed"):
            server.cancel_weight_update()
        with pytest.raises(sc.CompatError, match="partly changed"):
            server.continue_generation()
        with server.weight_update("new"):
            for bucket in buckets(new, 2):
                server.update_weights_from_tensor(bucket)
        assert server.info()["weight_version"] == "new"
        assert serves(server, path, new)
