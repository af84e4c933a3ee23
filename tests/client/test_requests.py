import pickle
import socket
import threading

import pytest

import sglang_compat as sc
from sglang_compat._cli import main
from sglang_compat._client import fields
from sglang_compat._releases import catalogue, routes


def schema(path, *fields):
    body = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Body"}}}}
    models = {"Body": {"properties": dict.fromkeys(fields, {})}}  # noqa: RUF024
    described = {
        "paths": {path: {"post": {"requestBody": body}}},
        "components": {"schemas": models},
    }
    return {"/openapi.json": (200, described)}


@pytest.mark.parametrize(
    ("version", "route", "payload", "error", "words"),
    [
        ("0.5.4", "/pause_generation", {"mode": "retract"}, sc.UnsupportedError, r"mode.*0\.5\.6"),
        ("0.5.1", "/generate", {"sampling_params": [{}, {"sampling_seed": 1}]}, sc.UnsupportedError, "sampling_params.sampling_seed"),
        ("0.5.9", "/generate", {"return_logprobs": True}, sc.UnknownOptionError, r"return_logprob\b"),
        ("0.5.9", "/generate", {"nonsense": None}, sc.UnknownOptionError, "nonsense"),
        ("0.5.9", "/flush_cache?timeout=3", None, sc.UnsupportedError, "timeout"),
        ("0.5.9", "get_weight_version", None, sc.UnsupportedError, r"Server.weight_version\(\)"),
        ("0.5.20", "/begin_weight_update", {}, sc.UnsupportedError, "0.5.21 and later"),
        ("0.5.9", "http://127.0.0.1:1/x", None, sc.CompatError, "route"),
        ("0.5.9", "/generate", {"text": object()}, sc.CompatError, "is not JSON"),
    ],
)  # fmt: skip
def test_what_a_release_lacks_is_refused_and_not_sent(
    connected, version, route, payload, error, words
):
    server, recorder = connected(version)
    with pytest.raises(error, match=words):
        server.request(route, payload)
    assert recorder.calls == []


@pytest.mark.parametrize(
    ("version", "route", "payload", "sent"),
    [
        ("0.5.1", "/generate", {"text": "a", "return_routed_experts": False, "priority": None}, ("POST", "/generate", {"text": "a"})),
        ("1.0.1", "/flush_cache", {"timeout": 3}, ("GET", "/flush_cache?timeout=3", None)),
        ("1.0.1", "/continue_generation", None, ("POST", "/continue_generation", {})),
        ("1.0.1", "/v1/loads", {"include": ["a", "b"]}, ("GET", "/v1/loads?include=a%2Cb", None)),
        ("0.5.9", "/model_info", None, ("GET", "/model_info", None)),
        ("0.5.9", "/v1/responses/a b/cancel", None, ("POST", "/v1/responses/a%20b/cancel", {})),
        ("0.5.9", "/pull_weights", {"x": 1}, ("POST", "/pull_weights", {"x": 1})),
    ],
)  # fmt: skip
def test_what_is_sent(connected, version, route, payload, sent):
    server, recorder = connected(version)
    server.request(route, payload)
    assert [call[:3] for call in recorder.calls] == [sent]


def test_a_patched_build_gets_the_fields_that_it_reports(connected):
    server, recorder = connected("0.5.14", schema("/generate", "text", "patched"))
    server.generate(text="a", patched=1)
    assert recorder.calls[0].body["patched"] == 1


def test_an_unknown_release_is_judged_by_its_own_schema(connected):
    with pytest.warns(sc.CompatWarning, match="newer than"):
        server, _ = connected("9.0.0", schema("/generate", "text"))
    with pytest.raises(sc.UnsupportedError, match="return_logprob"):
        server.generate(text="a", return_logprob=True)


def test_a_route_that_no_release_has(connected):
    server, _ = connected("0.5.9", {"/flush_cach": (404, {"detail": "Not Found"})})
    with pytest.raises(sc.UnknownOptionError, match="/flush_cache"):
        server.request("/flush_cach")


def test_a_mode_that_old_releases_always_use_is_accepted(connected):
    server, recorder = connected("0.5.4")
    server.pause_generation(mode="abort")
    server.update_weights_from_disk("/weights", flush_cache=True)
    assert [call.body for call in recorder.calls] == [{}, None, {"model_path": "/weights"}]


def test_each_route_gets_its_own_key(connected):
    def admin_only(call):
        return (200, {}) if call.key == "admin" else (401, {"error": "Unauthorized"})

    server, recorder = connected(
        "1.0.1", {"/patched": admin_only}, api_key="user", admin_api_key="admin"
    )
    server.generate(text="a")
    server.flush_cache()
    server.request("/patched")
    assert [call.key for call in recorder.calls] == ["user", "admin", "user", "admin"]


@pytest.mark.parametrize(
    ("status", "reply", "message"),
    [
        (200, {"success": False, "message": "no s3cret\n\x1b[0m"}, "no <redacted> \\x1b[0m"),
        (400, {"error": {"message": "too long"}}, "too long"),
        (307, "moved", "moved"),
    ],
)
def test_failures(connected, status, reply, message):
    server, _ = connected("0.5.9", {"/generate": (status, reply)}, api_key="s3cret")
    with pytest.raises(sc.RequestRefusedError) as caught:
        server.generate(text="a")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.route, error.status, error.message) == ("/generate", status, message)
    assert message in str(error)


def test_every_call_has_a_timeout(connected):
    released = threading.Event()
    server, _ = connected("0.5.9", {"/generate": lambda call: (released.wait(60) and 200, {})})
    server.timeout = 0.05
    with pytest.raises(sc.ServerTimeoutError, match=r"did not answer within 0\.05 s"):
        server.generate(text="a")
    released.set()


def test_flush_cache_waits_for_running_requests(connected):
    statuses = iter([400, 400, 200])
    server, recorder = connected("0.5.4", {"/flush_cache": lambda call: (next(statuses), {})})
    with pytest.raises(sc.ServerError):
        server.flush_cache()
    server.flush_cache(timeout=60)
    assert len(recorder.calls) == 3


def test_info_has_no_keys(connected):
    state = {"api_key": "s3cret", "launch_command": "--api-key s3cret", "max_total_tokens": 5}
    server, _ = connected(
        "0.5.20",
        {"/server_info": (200, {**state, "version": "0.5.20", "internal_states": [state]})},
    )
    assert "s3cret" not in repr(server.info())
    assert server.info()["internal_states"][0]["max_total_tokens"] == 5


def test_nothing_listens():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(sc.ServerStoppedError, match="Check that the server is up"):
            sc.connect(f"http://127.0.0.1:{unused.getsockname()[1]}")


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("127.0.0.1:1", {}),
        ("http://127.0.0.1:port", {}),
        ("http://user:s3cret@127.0.0.1:1", {}),
        ("http://127.0.0.1:1", {"api_key": "s3cret\n"}),
        ("http://127.0.0.1:1", {"admin_api_key": ""}),
        ("http://127.0.0.1:1", {"timeout": None}),
    ],
)
def test_bad_arguments(url, options):
    with pytest.raises(sc.CompatError) as caught:
        sc.connect(url, **options)
    assert caught.value.problems[0].kind == "invalid"
    assert "s3cret" not in str(caught.value)


def test_diff_and_explain_report_routes(capsys):
    assert main(["diff", "0.5.7", "1.0.1"]) == 0
    report = capsys.readouterr().out
    assert "/get_weight_version: use Server.weight_version()" in report
    assert "  /pause_generation\n" in report.partition("Routes that now need admin_api_key")[2]
    assert "/update_weights_from_tensor: answers 400 outside /begin_weight_update" in report
    assert main(["explain", "/pause_generation"]) == 0
    history = capsys.readouterr().out
    assert "1.0.1 and later: POST; always needs admin_api_key" in history
    assert "fields on 0.5.6 and later: http_worker_ipc, mode, rid" in history
    assert main(["explain", "/pause"]) == 1


def test_a_sampling_typo_is_named_when_the_server_fails_on_it(connected):
    server, _ = connected("0.5.14", {"/generate": (500, "Internal Server Error")})
    with pytest.raises(sc.UnknownOptionError, match=r"sampling_params\.temperature"):
        server.generate(text="a", sampling_params={"temprature": 0})


def test_a_url_with_the_openai_path_gets_the_remedy(connected):
    missing = (404, {"detail": "Not Found"})
    _, recorder = connected("0.5.9", {"/v1/server_info": missing, "/v1/get_server_info": missing})
    with pytest.raises(sc.ServerError, match="without a path such as /v1") as caught:
        sc.connect(f"{recorder.url}/v1")
    assert (caught.value.status, caught.value.message) == (404, "Not Found")


def test_a_build_without_a_version_is_not_called_too_old(connected):
    with pytest.raises(sc.UnsupportedError, match="without git tags"):
        connected("0.0.0.dev1+g0")


def test_a_sampling_field_outside_sampling_params_gets_the_remedy(connected):
    server, _ = connected("0.5.9")
    with pytest.raises(sc.UnknownOptionError, match="Put it in sampling_params"):
        server.generate(text="a", max_new_tokens=8)


@pytest.mark.parametrize(
    ("typed", "route"),
    [
        (fields.GenerateFields, "/generate"),
        (fields.ContinueFields, "/continue_generation"),
        (fields.AbortFields, "/abort_request"),
        (fields.DiskFields, "/update_weights_from_disk"),
        (fields.TensorFields, "/update_weights_from_tensor"),
        (fields.BroadcastFields, "/update_weights_from_distributed"),
    ],
)
def test_every_typed_field_is_a_field_of_the_newest_release(typed, route):
    real = routes.routes_of(catalogue.versions()[-1])[route].fields
    assert typed.__annotations__.keys() - real.keys() <= {"spec_capture"}
