"""A blocking client in a new process, in a fork, and while its program ends."""

import json
import subprocess
import sys
import threading

import pytest

from tests.client.conftest import Handler

START = """
import os, sys, threading, warnings
from concurrent.futures import ThreadPoolExecutor
import sglang_compat as sc
warnings.filterwarnings('ignore', '.*fork')
server = sc.connect(sys.argv[1], timeout=10)
server.flush_cache()
"""


@pytest.fixture
def run(connected):
    """Returns the routes that the program has called. A stream stays open after its first chunk."""
    _, recorder = connected("0.5.14")
    recorder.socket.listen(64)
    is_over = threading.Event()

    class Slow(Handler):
        def end_headers(self):
            super().end_headers()
            is_over.wait(0.02)  # so the client has to wait for the body

        def do_POST(self):  # noqa: N802
            if self.path != "/generate":
                self.do_GET()
                return
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"data: {json.dumps({'meta_info': {'id': 'a'}})}\n\n".encode())
            is_over.wait(60)

    def run(program, host="127.0.0.1"):
        command = [sys.executable, "-c", START + program, f"http://{host}:{recorder.server_port}"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
        assert (result.returncode, result.stderr) == (0, "")
        return recorder.targets

    recorder.RequestHandlerClass = Slow
    yield run
    is_over.set()


def test_many_threads_make_the_first_calls_of_a_process(run):
    program = """
def call(_):
    together.wait()
    server.request("/health")

together = threading.Barrier(16)
if pid := os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
list(ThreadPoolExecutor(16).map(call, range(16)))
"""
    assert run(program) == ["/health"] * 16


def test_a_program_ends_while_a_stream_is_open(run):
    assert set(run("chunks = server.stream(text='a'); next(chunks)")) == {"/abort_request"}


def test_a_fork_leaves_its_parents_stream_alone(run):
    program = """
chunks = server.stream(text="a")
next(chunks)
if os.fork():
    os.wait()
else:
    del chunks
os._exit(0)
"""
    assert run(program) == []


@pytest.mark.skipif(
    (3, 12) <= sys.version_info < (3, 12, 3), reason="Python starts no thread at that time"
)
def test_a_thread_goes_on_after_the_main_thread(run):
    program = """
def call():
    threading.main_thread().join()
    server.request("/health")

threading.Thread(target=call).start()
"""
    assert run(program, host="localhost") == ["/health"]
