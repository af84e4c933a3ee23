"""The package as a user installs it: outside the checkout, and without SGLang."""

import json
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import sglang_compat as sc
from matrix.paths import CATALOGUE, PACKAGE, ROOT

PROGRAM = """
import sglang_compat as sc
print(sc.translate({"enable_piecewise_cuda_graph": False}, release="0.5.14").kwargs)
try:
    sc.translate({})
except sc.NotInstalledError as error:
    print(error)
"""


CLIENT = """
import sys
import sglang_compat as sc
server = sc.connect(sys.argv[1])
print(server.version, server.generate(text="Hello")["text"])
"""


def run(*command, cwd):
    """Without PYTHONPATH, which could lead back to the checkout."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [str(word) for word in command]
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)


def output(*command, cwd):
    result = run(*command, cwd=cwd)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class StubServer(BaseHTTPRequestHandler):
    """Says that it is SGLang 0.5.14, and generates the prompt in capitals."""

    def do_GET(self):
        if self.path == "/server_info":
            self.reply({"version": "0.5.14"})
        else:
            self.send_error(404)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/generate":
            self.reply({"text": request["text"].upper()})
        else:
            self.send_error(404)

    def reply(self, content):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())


@pytest.fixture
def server_url():
    with HTTPServer(("127.0.0.1", 0), StubServer) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    output("uv", "build", "-q", "--wheel", "-o", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module", params=["wheel", "git"])
def python(request, wheel, tmp_path_factory):
    """The Python of a new environment, into which pip has installed the package."""
    if request.param == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    folder = tmp_path_factory.mktemp(request.param)
    output("uv", "venv", "-q", "--python", sys.executable, "env", cwd=folder)
    python = folder / "env" / "bin" / "python"
    requirement = wheel if request.param == "wheel" else f"git+{ROOT.as_uri()}"
    pip = [sys.executable, "-m", "pip", "--python", python]
    output(*pip, "install", "-q", "--no-compile", requirement, cwd=folder)
    return python


def test_an_install_brings_nothing_heavy(python, tmp_path):
    listing = output("uv", "pip", "list", "-q", "--format=json", "--python", python, cwd=tmp_path)
    versions = {package["name"].lower(): package["version"] for package in json.loads(listing)}
    assert versions.keys() >= {"aiohttp", "huggingface-hub", "packaging", "psutil", "pyyaml"}
    assert versions.keys().isdisjoint({"sglang", "torch", "numpy", "transformers", "datasets"})
    assert versions["sglang-compat"] == sc.__version__


def test_an_install_translates(python, tmp_path):
    translated, refusal = output(python, "-c", PROGRAM, cwd=tmp_path).splitlines()
    assert translated == "{'disable_prefill_cuda_graph': True}"
    assert "pip install sglang" in refusal
    program = python.with_name("sglang-compat")
    assert "0.5.14" in output(program, "explain", "cuda_graph_bs", cwd=tmp_path)


def test_an_install_checks_and_fixes(python, tmp_path):
    script = tmp_path / "serve.sh"
    script.write_text("sglang serve --cuda-graph-max-bs 8\n")
    check = [python.with_name("sglang-compat"), "check", "--release=1.0.1", script.name]
    found = run(*check, cwd=tmp_path)
    assert found.returncode == 1
    assert found.stdout.startswith("serve.sh:1:14:")
    run(*check, "--fix", cwd=tmp_path)
    assert script.read_text() == "sglang serve --cuda-graph-max-bs-decode 8\n"
    assert run(*check, cwd=tmp_path).returncode == 0


def test_an_install_connects(python, server_url, tmp_path):
    assert output(python, "-c", CLIENT, server_url, cwd=tmp_path) == "0.5.14 HELLO\n"


def test_the_wheel_is_typed_and_holds_the_package_alone(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert "sglang_compat/py.typed" in names
    assert all(name.startswith("sglang_compat") for name in names)


def test_the_wheel_is_under_three_megabytes_with_the_whole_symbol_table(wheel):
    shards = [name for name in zipfile.ZipFile(wheel).namelist() if "/data/symbols/" in name]
    assert len(shards) == len(list((CATALOGUE / "symbols").iterdir())) > 50
    assert wheel.stat().st_size < 3_000_000


def test_the_package_can_be_vendored_under_another_name(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "trainer" / "shim")
    program = (
        PROGRAM.replace("import sglang_compat", "import sys, trainer.shim")
        + "assert 'sglang_compat' not in sys.modules"
    )
    assert "disable_prefill_cuda_graph" in output(sys.executable, "-c", program, cwd=tmp_path)
