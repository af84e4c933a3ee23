"""What the tests of real servers share."""

import os
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress

import psutil

from matrix.paths import ROOT

OPTIONS = {
    "device": "cpu",
    "attention_backend": "torch_native",
    "dtype": "float32",
    "max_total_tokens": 4096,
    "skip_tokenizer_init": True,
    "grammar_backend": "none",
    "sleep_on_idle": True,  # or an idle scheduler takes a whole core
}
GREEDY = {"temperature": 0, "max_new_tokens": 4, "ignore_eos": True}


def as_flags(options, prefix="--"):
    flags = []
    for name, value in options.items():
        flags += [prefix + name.replace("_", "-"), *([] if value is True else [str(value)])]
    return flags


def bind_two_ranks():
    """Without this, SGLang wants a NUMA node for each rank on a CPU."""
    first, *others = sorted(os.sched_getaffinity(0))
    os.environ["SGLANG_CPU_OMP_THREADS_BIND"] = f"{first}|{(others or [first])[0]}"


def opened(url, key, body):
    """With no help from the package."""
    headers = {"Content-Type": "application/json"}
    headers |= {"Authorization": f"Bearer {key}"} if key else {}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return opener.open(urllib.request.Request(url, body, headers), timeout=60)


def text_of(url, key=None, body=None):
    with opened(url, key, body) as response:
        return response.read().decode()


def status_of(url, key=None, body=b"{}"):
    try:
        with opened(url, key, body) as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def tree_of(pid):
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def processes_of(server):
    return tree_of(server._process.pid)


def schedulers_of(server):
    return [p for p in processes_of(server) if "sglang::scheduler" in " ".join(p.cmdline())]


def alive(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_alive, processes))


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return result


@contextmanager
def running(arguments, port, log):
    """A Python program, from when it serves on `port`. All of its processes end afterwards."""

    def is_ready():
        assert process.poll() is None, log.read_text()[-4000:]
        with suppress(OSError):
            return status_of(f"http://127.0.0.1:{port}/health_generate", body=None) == 200

    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    with log.open("w") as file:
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            stdout=file,
            stderr=file,
            env={**os.environ, "PYTHONPATH": path},
            start_new_session=True,
        )
    try:
        wait_until(is_ready, 600)
        yield process
    finally:
        for member in tree_of(process.pid) if process.poll() is None else ():
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()
