"""The repository's pin stands in for `--written-for` and `--release`."""

import json
import subprocess
from pathlib import Path

import pytest

from sglang_compat._cli import main
from sglang_compat._releases import catalogue

GIT = "https://github.com/sgl-project/sglang.git"
OLD = "python -m sglang.launch_server --model-path m --cuda-graph-max-bs 16\n"
PINS = [
    ("requirements.txt", "torch\nsglang[all, srt]==0.5.9  # was sglang==0.5.8\n"),
    ("requirements.txt", "\ufeffSGLang == 0.5.9\r\nsglang-router==0.3.0\r\n"),
    ("requirements/gpu.in", "sglang>=0.5.5,<0.5.10"),
    ("constraints.txt", f"sglang @ git+{GIT}@v0.5.9#subdirectory=python"),
    ("pyproject.toml", 'dependencies = ["sglang-compat>=0.2.0", "sglang (==0.5.9)"]'),
    ("pyproject.toml", 'sglang = "0.5.9"'),
    ("pyproject.toml", 'sglang = { extras = ["all"], version = "0.5.9" }'),
    ("pyproject.toml", f'sglang = {{ git = "{GIT}", tag = "v0.5.9" }}'),
    ("setup.py", 'setup(install_requires=["sglang==0.5.9"])'),
    ("uv.lock", '[[package]]\nname = "sglang"\nversion = "0.5.9"\n'),
    ("poetry.lock", 'all = ["sglang (==0.5.20)"]\n[[package]]\nname = "sglang"\nversion = "0.5.9"'),
    ("Pipfile.lock", '{"sglang": {\n "hashes": ["a"],\n "version": "==0.5.9"}}'),
    ("environment.yml", "dependencies:\n  - sglang=0.5.9\n"),
    ("Dockerfile", "FROM lmsysorg/sglang:v0.5.9-cu129"),
    ("Dockerfile", "ARG BASE=v0.5.9\nFROM lmsysorg/sglang:${BASE}"),
    ("Dockerfile", f"RUN git clone --depth 1 -b v0.5.9 {GIT}"),
    ("Dockerfile", f"RUN git clone {GIT} && cd sglang \\\n && git checkout v0.5.9"),
    ("build.sh", 'SGLANG_VERSION="${SGLANG_VERSION:-v0.5.9}"\nSGLANG_KERNEL_VERSION=0.3.21'),
    ("values.yaml", "image:\n  repository: lmsysorg/sglang\n  pullPolicy: Always\n  tag: v0.5.9\n"),
    ("values.yaml", "# image\rimage:\r  repository: lmsysorg/sglang\r  tag: v0.5.9\r"),
    ("values.yaml", 'a:\n  tag: v0.5.20\nimage:\n  tag: "v0.5.9"\n  repository: lmsysorg/sglang\n'),
    ("requirements.txt", "sglang===0.5.9"),
    ("requirements.txt", "sglang [all] == v0.5.9"),
    ("requirements.txt", "sglang >= 0.5.6 , <= 0.5.9"),
    ("requirements.txt", f"sglang @ git+{GIT}@release/v0.5.9"),
    ("requirements.txt", "./wheels/sglang-0.5.9-py3-none-any.whl"),
    ("pyproject.toml", 'sglang = {extras=["all"], version="0.5.9"}'),
    ("pyproject.toml", 'sglang = { version = ">=0.5.6,<0.5.10", optional = true }'),
    ("pyproject.toml", f'sglang = {{ git = "{GIT}", branch = "v0.5.9" }}'),
    ("install.sh", "uv pip install 'sglang[all]'==0.5.9"),
    ("Dockerfile", "ENV SGLANG_VERSION 0.5.9"),
    ("Dockerfile", f"RUN git clone -b v0.5.9 \\\n  {GIT}"),
    ("Dockerfile", f"RUN git clone {GIT} && cd sglang && git fetch --tags && git checkout v0.5.9"),
]  # fmt: skip


@pytest.fixture
def bare(check, capsys):
    """`check .`, with no flags, where SGLang is not installed."""

    def bare(files, *options):
        check(files)
        return main(["check", ".", *options]), "".join(capsys.readouterr())

    return bare


@pytest.mark.parametrize(("name", "text"), PINS)
def test_the_pin_is_the_release_and_the_source(bare, name, text):
    status, out = bare({name: text, "serve.sh": OLD}, "--format=json")
    report = json.loads(out)
    assert (report["releases"], report["written_for"]) == (["0.5.9"], "0.5.9")
    assert (status, report["findings"], report["pin"]["file"]) == (0, [], name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "sglang>=0.5.5\nmy-sglang==0.5.9\n# sglang==0.5.9"),
        ("README.md", "pip install sglang==0.5.9"),
        ("a.py", "raise ValueError('needs sglang==0.5.9')"),
        ("Dockerfile", "FROM lmsysorg/sglang:latest"),
        ("Dockerfile", "FROM ours/sglang:0.5.9"),
        ("Chart.yaml", "name: sglang\nversion: 0.5.9\n"),
        ("values.yaml", "a:\n  repository: lmsysorg/sglang\nb:\n  tag: v0.5.9\n"),
    ],
)
def test_without_a_pin_the_latest_release_is_checked_and_nothing_is_fixed(bare, name, text):
    status, out = bare({name: text, "serve.sh": OLD})
    assert (status, f"on SGLang {catalogue.versions()[-1]}.\n" in out) == (1, True)
    assert bare({}, "--fix") == (
        2,
        "error: SGLang is neither installed nor pinned. Give --release to fix for.\n",
    )


def test_the_summary_says_where_the_pin_is(bare):
    status, out = bare({"requirements.txt": "\nsglang==0.5.9", "a.sh": OLD}, "--release=latest")
    releases = f"{catalogue.versions()[-1]}, written for 0.5.9"
    assert f"Checked 1 file(s) on SGLang {releases}, as pinned in requirements.txt:2." in out
    assert (status, "Prefill graphs were off by default in SGLang 0.5.9" in out) == (1, True)
    assert ", written for 0.5.20.\n" in bare({}, "--written-for=0.5.20")[1]


def test_pins_that_disagree_are_named(bare):
    files = {"Dockerfile": "FROM lmsysorg/sglang:v0.5.9", "requirements.txt": "sglang==0.5.12"}
    status, out = bare({**files, "setup.py": "'sglang>=0.5.5,<0.6'"})
    assert "disagree: 0.5.12 in requirements.txt:1, 0.5.9 in Dockerfile:1. The newest" in out
    assert (status, "on SGLang 0.5.12, written for 0.5.12" in out) == (0, True)
    _, out = bare({"pyproject.toml": '[tool.sglang-compat]\nexclude = ["requirements.txt"]'})
    assert ("disagree" in out, "written for 0.5.9" in out) == (False, True)


def test_a_pin_can_be_ignored(bare):
    files = {"Dockerfile": "FROM lmsysorg/sglang:v0.5.9", "requirements.txt": "sglang==0.5.12"}
    assert "disagree" not in bare(files, "--ignore=pin")[1]
    _, out = bare({"requirements.txt": "sglang==0.5.12  # sglang-compat: ignore[pin]"})
    assert out.startswith("Checked 1 file(s) on SGLang 0.5.9, written for 0.5.9")


def test_a_pin_before_the_first_release_is_a_source_and_no_release(bare):
    status, out = bare({"requirements.txt": "sglang==0.4.6.post4", "a.sh": OLD})
    assert (status, f"{catalogue.versions()[-1]}, written for 0.4.6.post4" in out) == (1, True)
    status, out = bare({}, "--fix")
    assert (status, "0.4.6.post4 in requirements.txt:1 is too old" in out) == (2, True)
    status, out = bare({}, "--release=1.0.1", "--fix")
    assert (status, "This pins SGLang 0.4.6.post4" in out) == (1, True)


def test_a_pin_that_cannot_be_read_is_named(bare):
    status, out = bare({"requirements.txt": "sglang==0.5.9".encode("utf-16")})
    assert (status, out.startswith("requirements.txt:1:1: note:"), "UTF-8" in out) == (
        0,
        True,
        True,
    )


def test_one_file_is_checked_with_the_pin_of_its_repository(check):
    subprocess.run(["git", "init", "-q"], check=True)
    report = check({"requirements.txt": "sglang==0.5.9", "jobs/a.sh": OLD}, paths=["jobs/a.sh"])
    assert report["pin"] == {"specifier": "==0.5.9", "file": "requirements.txt", "line": 1}


@pytest.mark.parametrize("options", [(), ("--written-for=1.0.1",)])
def test_a_fix_that_breaks_the_pinned_release_ends_in_an_error(check, options):
    files = {"Dockerfile": "FROM lmsysorg/sglang:v0.5.9", "a.sh": OLD, "b.sh": OLD}
    report = check(files, "--fix", *options)
    ((place, severity, message),) = [
        (f["file"], f["severity"], f["message"]) for f in report["findings"]
    ]
    assert (place, severity, report["status"]) == ("Dockerfile", "error", 1)
    assert "pins SGLang 0.5.9, on which the fixed a.sh no longer works" in message
    assert "--cuda-graph-max-bs-decode 16" in Path("b.sh").read_text()


@pytest.mark.parametrize(
    "line", ["sglang>=0.5.9", "sglang>=0.5.9,<=0.5.20", "sglang>=0.5.9,<1", 'sglang = "^0.5.9"']
)
def test_a_fix_that_breaks_the_oldest_release_of_a_range_ends_in_an_error(check, line):
    (finding,) = check({"requirements.txt": line, "a.sh": OLD}, "--fix")["findings"]
    assert finding["severity"] == "error"
    assert finding["message"].startswith("This allows SGLang 0.5.9, on which the fixed a.sh")


def test_a_pinned_commit_is_named_unless_its_release_is_given(check):
    files = {"requirements.txt": f"sglang @ git+{GIT}@5c8365a0b1", "a.sh": OLD}
    (finding,) = check(files, "--fix")["findings"]
    assert (finding["severity"], finding["file"]) == ("warning", "requirements.txt")
    assert check({}, "--written-for=1.0.1")["findings"] == []


def test_a_fix_that_works_on_the_pinned_release_is_no_error(check):
    report = check({"requirements.txt": "sglang==0.5.16", "a.sh": OLD}, "--fix")
    assert (report["fixed"], report["status"]) == (1, 0)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", f"image:\n  repository: lmsysorg/sglang\n  tag: v0.5.9\ncommand: {OLD}"),
        ("a.sh", f'pip install "sglang @ git+{GIT}@v0.5.9#subdirectory=python"\n{OLD}'),
    ],
)
def test_a_file_that_holds_the_pin_is_left(check, name, text):
    report = check({name: text}, "--fix")
    assert all("the file pins SGLang 0.5.9" in f["message"] for f in report["findings"])
    assert (report["status"], Path(name).read_text()) == (1, text)
