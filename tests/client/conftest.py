import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

import pytest

import sglang_compat as sc

_AROUND_AN_UPDATE = ("/flush_cache", "/pause_generation", "/continue_generation")


class Call(NamedTuple):
    method: str
    target: str
    body: Any
    key: str | None


class Recorder(ThreadingHTTPServer):
    """Says that it is some release, and records what it is sent. It shows nothing about SGLang."""

    def __init__(self, version):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls = []
        info = (200, {"version": version, "tp_size": 1})
        self.replies = {
            "/server_info": info,
            "/get_server_info": info,
            "/openapi.json": (404, {}),
            "/capture_info": (404, {}),
        }

    def handle_error(self, *arguments):
        if not isinstance(sys.exc_info()[1], ConnectionError):  # a test may drop a call
            super().handle_error(*arguments)

    @property
    def targets(self):
        return [call.target for call in self.calls if call.target not in _AROUND_AN_UPDATE]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        key = self.headers.get("Authorization", "").removeprefix("Bearer ") or None
        call = Call(self.command, self.path, json.loads(body) if body else None, key)
        if not self.path.endswith(("server_info", "openapi.json", "capture_info", "sglang_compat")):
            self.server.calls.append(call)
        reply = self.server.replies.get(self.path, (200, {"success": True}))
        status, content = reply(call) if callable(reply) else reply
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    do_POST = do_PUT = do_DELETE = do_GET  # noqa: N815

    def log_message(self, *arguments):
        pass


@pytest.fixture
def connected():
    recorders = []

    def connected(version, replies=(), **options):
        recorder = Recorder(version)
        recorder.replies.update(replies)
        recorders.append(recorder)
        threading.Thread(target=recorder.serve_forever, args=[0.01], daemon=True).start()
        return sc.connect(recorder.url, **{"checkpoint": False, **options}), recorder

    yield connected
    for recorder in recorders:
        recorder.shutdown()
        recorder.server_close()
