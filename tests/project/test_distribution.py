"""The package as a user installs it: outside the checkout, and without SGLang."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from matrix.paths import CATALOGUE, ROOT

PROGRAM = """
import sglang_compat as sc
print(sc.translate({"enable_piecewise_cuda_graph": False}, release="0.5.14").kwargs)
try:
    sc.translate({})
except sc.NotInstalledError as error:
    print(error)
"""


def output(*command, cwd):
    return subprocess.check_output(list(map(str, command)), cwd=cwd, text=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    output("uv", "build", "-q", "--wheel", "-o", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_translates_and_needs_only_packaging(source, wheel, tmp_path):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    output("uv", "venv", "-q", "--python", sys.executable, "env", cwd=tmp_path)
    python = tmp_path / "env" / "bin" / "python"
    requirement = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    output(
        sys.executable, "-m", "pip", "--python", python, "install", "-q", requirement, cwd=tmp_path
    )
    translated, refusal = output(python, "-c", PROGRAM, cwd=tmp_path).splitlines()
    assert translated == "{'disable_prefill_cuda_graph': True}"
    assert "pip install sglang" in refusal
    installed = output("uv", "pip", "freeze", "-q", "--python", python, cwd=tmp_path).splitlines()
    assert [line.replace("=", " ").split()[0] for line in installed] == [
        "packaging",
        "sglang-compat",
    ]
    assert "0.5.14" in output(
        python.with_name("sglang-compat"), "explain", "cuda_graph_bs", cwd=tmp_path
    )


def test_the_wheel_is_typed_and_holds_the_package_alone(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert "sglang_compat/py.typed" in names
    assert all(name.startswith("sglang_compat") for name in names)


def test_the_wheel_is_under_three_megabytes_with_the_whole_symbol_table(wheel):
    shards = [name for name in zipfile.ZipFile(wheel).namelist() if "/data/symbols/" in name]
    assert len(shards) == len(list((CATALOGUE / "symbols").iterdir())) > 50
    assert wheel.stat().st_size < 3_000_000


def test_the_package_can_be_vendored_under_another_name(tmp_path):
    shutil.copytree(ROOT / "compat" / "sglang_compat", tmp_path / "trainer" / "shim")
    program = (
        PROGRAM.replace("import sglang_compat", "import sys, trainer.shim")
        + "assert 'sglang_compat' not in sys.modules"
    )
    assert "disable_prefill_cuda_graph" in output(sys.executable, "-c", program, cwd=tmp_path)
