"""Installs Mooncake into the cache, and runs its master."""

import ctypes.util
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from matrix.paths import CACHE
from tests.servers.setup import free_port, wait_until

PIN = "mooncake-transfer-engine-non-cuda==0.3.13.post1"
FOLDER = CACHE / f"mooncake-{PIN.partition('==')[2]}-{sys.implementation.cache_tag}"
_DEBIAN_PACKAGES = ("libibverbs1", "libnl-3-200", "libnl-route-3-200")  # needed even for TCP


def install():
    """While there is still a network. Returns why it cannot be done, or None."""
    if FOLDER.exists():
        return None
    needs_libraries = ctypes.util.find_library("ibverbs") is None
    if needs_libraries and not shutil.which("apt-get"):
        return "Mooncake needs libibverbs, and there is no apt-get to fetch it"
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        draft = Path(scratch, "files")
        pip = ["uv", "pip", "install", "-q", f"--python={sys.executable}", "--no-deps"]
        subprocess.run([*pip, f"--target={draft}", PIN], check=True)
        if needs_libraries:
            _unpack_libraries(Path(scratch), draft / "libraries")
        with suppress(OSError):  # another run was faster
            draft.rename(FOLDER)
    return None


def _unpack_libraries(scratch, destination):
    """Without root, and without changing the system."""
    (scratch / "lists" / "partial").mkdir(parents=True)
    apt = ["apt-get", "-qq", f"-oDir::State::Lists={scratch / 'lists'}", f"-oDir::Cache={scratch}"]
    for step in (["update"], ["download", *_DEBIAN_PACKAGES]):
        subprocess.run([*apt, "-oAPT::Sandbox::User=root", *step], cwd=scratch, check=True)
    for package in scratch.glob("*.deb"):
        subprocess.run(["dpkg-deb", "-x", package, destination], check=True)


def search_paths():
    libraries = {str(file.parent) for file in FOLDER.glob("libraries/**/lib*.so.*")}
    added = {"PYTHONPATH": [str(FOLDER)], "LD_LIBRARY_PATH": sorted(libraries)}
    return {
        name: os.pathsep.join(filter(None, [os.environ.get(name), *paths]))
        for name, paths in added.items()
    }


@contextmanager
def master(log):
    """Yields its process, and the variables that lead to it."""
    rpc, metadata, metrics = (free_port() for _ in range(3))
    program = FOLDER / "mooncake" / "mooncake_master"
    program.chmod(0o755)
    flags = [
        *("--rpc_address=127.0.0.1", f"--rpc_port={rpc}"),
        *("--metrics_host=127.0.0.1", f"--metrics_port={metrics}"),
        "--enable_http_metadata_server=true",
        *("--http_metadata_server_host=127.0.0.1", f"--http_metadata_server_port={metadata}"),
    ]
    variables = {
        **search_paths(),
        "MOONCAKE_LOCAL_HOSTNAME": "127.0.0.1",
        "MOONCAKE_MASTER_SERVER_ADDR": f"127.0.0.1:{rpc}",
        "MOONCAKE_METADATA_SERVER": f"http://127.0.0.1:{metadata}/metadata",
        "MC_TCP_BIND_ADDRESS": "127.0.0.1",
    }

    def listens():
        assert process.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", rpc)) == 0

    with log.open("w") as file:
        env = {**os.environ, **variables}
        process = subprocess.Popen([program, *flags], stdout=file, stderr=file, env=env)
    try:
        wait_until(listens, 60)
        yield process, variables
    finally:
        process.kill()
        process.wait()
