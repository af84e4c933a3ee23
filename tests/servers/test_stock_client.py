"""What a client must see to itself, on a server that has no layer."""

import pickle

import pytest
import torch

import sglang_compat as sc
from tests import models
from tests.ranks import on_ranks
from tests.servers.rollouts import ENDLESS
from tests.servers.setup import OPTIONS, as_flags, free_port, running

pytestmark = [pytest.mark.updates, pytest.mark.slow, pytest.mark.on("0.5.9", "newest")]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path, port = models.saved(max_position_embeddings=4096), free_port()
    room = {"context_length": 4000, "max_total_tokens": 16384}
    flags = as_flags({**OPTIONS, **room, "model_path": path, "port": port, "admin_api_key": "k3y"})
    log = tmp_path_factory.mktemp("stock") / "log"
    with running(["-m", "sglang.launch_server", *flags], port, log):
        yield sc.connect(f"http://127.0.0.1:{port}", admin_api_key="k3y", timeout=60)


def test_nan_is_refused(server, tmp_path):
    diverged = {"model.norm.weight": torch.full([models.HIDDEN], torch.nan)}
    with pytest.raises(sc.CompatError, match="holds NaN"):
        server.update_weights_from_tensor(diverged)

    def send(rank):
        with pytest.raises(sc.CompatError, match="holds NaN"):
            server.update_weights_from_ranks(diverged)

    on_ranks(1, send, tmp_path)


@pytest.mark.on("newest")
def test_another_client_leaves_an_open_update_alone(server):
    other, norm = pickle.loads(pickle.dumps(server)), torch.ones(models.HIDDEN)
    with server.weight_update("7"):
        with pytest.raises(sc.RequestRefusedError, match="stays paused"):
            other.update_weights_from_tensor({"model.norm.weight": -norm})
        with pytest.raises(sc.CompatError, match="no open weight update"):
            other.end_weight_update()
        other.timeout = 2
        with pytest.raises(sc.ServerTimeoutError):
            other.generate(input_ids=[5], sampling_params={"max_new_tokens": 1})
        server.update_weights_from_tensor({"model.norm.weight": norm})
    assert server.weight_version() == "7"


def test_the_rid_of_a_batch_aborts_each_prompt(server):
    stream = server.stream(input_ids=[[5], [6]], sampling_params=ENDLESS, rid="job")
    next(stream)
    server.abort_request("job")
    reasons = [chunk["meta_info"]["finish_reason"] for chunk in stream]
    assert [reason["type"] for reason in reasons if reason] == ["abort"] * 2
