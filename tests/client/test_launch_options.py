"""What is checked before any process starts, and how a server's log is read."""

import os

import pytest

import sglang_compat as sc
from sglang_compat._serving.options import admin_key_for, check_options
from sglang_compat._serving.process.log import Log, errors_in


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model_path": None}, "model_path"),
        ({"port": 99999}, "up to 65535"),
        ({"api_key": ""}, "not empty"),
        ({"admin_api_key": "k", "tokenizer_worker_num": 2}, "does not check admin_api_key"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(sc.CompatError, match=words):
        check_options({"model_path": "m", **options}, sc.get_release("0.5.14"))


def test_an_admin_key_is_made_only_where_one_is_needed():
    old, new = sc.get_release("0.5.23"), sc.get_release("1.0.1")
    assert admin_key_for({}, {}, old) is None
    assert admin_key_for({}, {}, new) != admin_key_for({}, {}, new)
    assert admin_key_for({"admin_api_key": "k"}, {}, new) == "k"
    assert admin_key_for({}, {"SGLANG_ADMIN_API_KEY": "v"}, new) == "v"
    assert admin_key_for({"grpc_port": 1}, {}, new) is None


def test_a_secret_is_hidden_even_if_it_is_quoted_or_read_in_pieces(capfd, monkeypatch):
    blocks = iter([b"key=a'b", b"\\c\n" + repr("a'b\\c\"").encode(), b""])
    monkeypatch.setattr(os, "read", lambda pipe, size: next(blocks))
    log = Log(["a'b\\c", "a'b\\c\""])
    log.copy_from(0)
    monkeypatch.undo()
    assert capfd.readouterr().err == "key=<redacted>\n'<redacted>'"
    assert log.recent() == ["key=<redacted>", "'<redacted>'"]


def test_the_errors_of_a_log():
    lines = [
        "[12:00 TP0] Scheduler hit an exception: Traceback (most recent call last):",
        '  File "scheduler.py", line 1, in run',
        "[12:00] another process writes in between",
        "ValueError: the cause",
        "ordinary text",
        "[12:00] ERROR: Exception in ASGI application",
        "Traceback (most recent call last):",
        "TypeError: one bad request",
        "[12:01] ERROR: [Errno 98] address already in use",
    ]
    assert errors_in(lines * 2) == [lines[3], lines[-1]]
