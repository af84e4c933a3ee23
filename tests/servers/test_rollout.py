"""One server on every release: the example's loop, the keys, and the catalogue's routes."""

import os
import pickle
import re
import tempfile

import pytest
import torch

import sglang_compat as sc
from examples import rollout
from sglang_compat._client.identity import routes_in_schema
from sglang_compat._releases import routes
from tests import models
from tests.servers import start_up
from tests.servers.setup import GREEDY, OPTIONS, alive, as_flags, processes_of, status_of

HAS_ADMIN_KEY = "admin_api_key" in sc.get_release()
KEYS = {"api_key": "users-k3y", **({"admin_api_key": "admins-k3y"} if HAS_ADMIN_KEY else {})}
pytestmark = pytest.mark.server


@pytest.fixture(scope="module")
def arguments():
    flags = as_flags({**OPTIONS, **KEYS, "model_path": models.saved()}, "--sglang-")
    return rollout.parse([*flags, "--sglang-disable-cuda-graph", "--sglang-dp-size", "1"])


@pytest.fixture(scope="module")
def log():
    with tempfile.NamedTemporaryFile("a+") as file:
        yield file


@pytest.fixture(scope="module")
def server(arguments, log):
    standard_error = os.dup(2)
    os.dup2(log.fileno(), 2)
    try:
        with start_up.unchanged_on_two_releases():
            server = rollout.start(arguments)
    finally:
        os.dup2(standard_error, 2)
    processes = processes_of(server)
    server.timeout = 120
    with server:
        yield server
    assert len(processes) >= 4
    assert alive(processes) == []


def test_it_generates_what_transformers_does(server):
    assert server.version == str(sc.get_release().version)
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+", server.url)
    assert rollout.rollout(server) == rollout.expected_tokens(models.reference(models.saved()))


@pytest.mark.updates
def test_each_kind_of_update_gives_the_new_weights_tokens(server, arguments, capsys):
    assert rollout.train(server, arguments)
    steps = re.findall(r"^(\w+): version (\w+), tokens (\[.*\])", capsys.readouterr().out, re.M)
    assert [step[:2] for step in steps[1:]] == [("disk", "1"), ("tensors", "2"), ("group", "3")]
    assert len({step[2] for step in steps}) == 4


@pytest.mark.updates
def test_an_update_by_itself_opens_its_own_session(server):
    before = rollout.rollout(server)
    server.update_weights_from_tensor({"model.norm.weight": -torch.ones(64)}, weight_version="x")
    assert (server.weight_version(), rollout.rollout(server) != before) == ("x", True)
    server.update_weights_from_disk(models.saved())
    assert rollout.rollout(server) == rollout.expected_tokens(models.reference(models.saved()))


def test_a_request_without_its_key_is_refused(server):
    guarded = [
        route
        for route in routes.routes_of(sc.get_release().basis).values()
        if route.key != "none" and {"GET", "POST"} & set(route.methods) and "{" not in route.path
    ]
    assert len(guarded) > 30
    for route in guarded:
        body = b"{}" if "POST" in route.methods else None
        is_for_admins = route.key != "api" and route.path.startswith(("/update_", "/pause_"))
        wrong_keys = [None, "wrong", *([KEYS["api_key"]] if is_for_admins else [])]
        assert {status_of(server.url + route.path, key, body) for key in wrong_keys} == {401}, route
    with pytest.raises(sc.ServerError, match="api_key") as caught:
        sc.connect(server.url, api_key="wrong-k3y")
    assert caught.value.status == 401


def test_no_key_shows_anywhere(server, log):
    log.seek(0)
    shown = [log.read(), repr(server), repr(vars(server)), repr(server.info())]
    shown += [" ".join(process.cmdline()) for process in processes_of(server)]
    assert "server_args=" in shown[0]
    assert [text for text in shown if "k3y" in text] == []


def test_the_catalogue_has_the_routes_and_fields_that_the_server_reports(server):
    reported = routes_in_schema(server.request("/openapi.json"))
    catalogued = routes.routes_of(sc.get_release().basis)
    assert reported.keys() - catalogued.keys() <= {
        *("/get_weight_version", "/weight_version", "/v1/models/{model}")
    }
    for path in ("/generate", "/update_weights_from_tensor", "/pause_generation", "/flush_cache"):
        fields = {name for name in catalogued[path].fields if "." not in name}
        assert fields == {name for name in reported[path].fields if not name.startswith("_")}


def test_other_calls_and_other_clients(server):
    for client in (sc.connect(server.url, **KEYS), pickle.loads(pickle.dumps(server))):
        with client:
            assert client.version == server.version
            assert client.generate(input_ids=torch.tensor([1, 2]), sampling_params=GREEDY)
            client.abort_request(abort_all=True)
            client.flush_cache(timeout=30)
    assert server.info()["attention_backend"] == "torch_native"
    with pytest.raises(sc.UnknownOptionError, match=r"return_logprob\b"):
        server.generate(input_ids=[1], return_logprobs=True)
    with pytest.raises(sc.ServerError) as caught:
        server.generate(input_ids=[1] * 300, sampling_params=GREEDY)
    assert (caught.value.route, caught.value.status) == ("/generate", 400)
    assert "300 tokens" in caught.value.message
