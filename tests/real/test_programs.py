"""Whole programs, each in a process of its own."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import sglang_compat as sc
from matrix import catalogue
from matrix.paths import MATRIX, PACKAGE, ROOT
from tests import models
from tests.docs import examples_that_stand_alone
from tests.promises.manual import RELEASED

pytestmark = pytest.mark.runs


def run(*arguments, **env):
    """In a session of its own, as an Engine signals its parent and leaves children behind."""
    command = [sys.executable, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        command, env={**os.environ, **env}, start_new_session=True, **pipes
    ) as process:
        try:
            output = process.communicate(timeout=400)[0]
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode == 0, output[-4000:]
    return output


def torchrun(ranks):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    return ["-m", "torch.distributed.run", *address, f"--nproc-per-node={ranks}"]


PLUGIN = """
def register():
    from sglang.srt.plugins.hook_registry import HookRegistry, HookType

    HookRegistry.register("sglang.srt.models.llama.LlamaModel.forward", halved, HookType.BEFORE)

def halved(model, ids, *args, **kwargs):
    return (model, ids // 2, *args), kwargs

if __name__ == "__main__":
    import sglang_compat as sc
    from tests import models

    ids = models.token_ids(1, 5)
    with sc.load_target(models.saved(), **models.CPU) as target:
        assert models.distance(models.saved(), target.layers, target.capture(ids), ids // 2) < 1e-4
"""


@pytest.mark.target
@pytest.mark.on("0.5.14", "newest")
def test_a_plugin_that_changes_the_model_applies_to_a_target(tmp_path, monkeypatch):
    package = tmp_path / "halving-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: halving\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[sglang.srt.plugins]\nhalving = halving:register")
    (tmp_path / "halving.py").write_text(PLUGIN)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    run(tmp_path / "halving.py")


ENGINE = """
import json, sys
import sglang_compat as sc
from tests.models import CPU
from tests.samples import SPECFORGE

if __name__ == "__main__":
    options = {**SPECFORGE, **CPU, "model_path": sys.argv[1], "skip_tokenizer_init": True}
    options.update(written_for="0.5.9", grammar_backend="none")
    if sys.argv[2] == "server_args":
        engine = sc.engine(server_args=sc.server_args(**options))
    else:
        engine = sc.engine(**options)
    sampling = {"temperature": 0, "max_new_tokens": 12, "ignore_eos": True}
    reply = engine.generate(input_ids=[5, 17, 99, 3], sampling_params=sampling)
    from sglang.srt.entrypoints.engine import Engine

    print("TOKENS", json.dumps(reply["output_ids"][-12:]), isinstance(engine, Engine))
    engine.shutdown()
"""


@pytest.mark.on("0.5.9", "newest")
@pytest.mark.parametrize("given", ["options", "server_args"])
def test_an_engine_generates_the_tokens_that_transformers_does(tmp_path, given):
    (tmp_path / "generate.py").write_text(ENGINE)
    output = run(
        tmp_path / "generate.py",
        models.saved(),
        given,
        PYTHONPATH=str(ROOT),
        SGL_DG_CACHE_DIR=str(tmp_path),
    )
    ids = [5, 17, 99, 3]
    for _ in range(12):
        ids.append(
            models.reference(models.saved())(torch.tensor([ids])).logits[0, -1].argmax().item()
        )
    assert f"TOKENS {json.dumps(ids[4:])} True" in output


@pytest.mark.target
@pytest.mark.on("0.5.9", "newest")
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_trainer_learns(ranks):
    launcher = torchrun(ranks) if ranks > 1 else []
    output = run(*launcher, RELEASED / "train_draft.py", "--model", models.saved())
    losses = [float(loss) for loss in re.findall(r"loss (\d+\.\d+)", output)]
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.target
@pytest.mark.on("0.5.9", "newest")
def test_verify_under_torchrun():
    command = ["-m", "sglang_compat", "verify", models.saved(), "--layers", "1", "5"]
    flags = sc.translate(models.CPU).argv
    output = run(*torchrun(2), *command, "--", *flags, SGLANG_CPU_OMP_THREADS_BIND="0|1")
    assert "ranks: 2" in output
    assert output.count("The target matches Transformers.") == 1


@pytest.mark.target
@pytest.mark.on("0.5.9", "newest")
def test_the_examples_in_the_docs(tmp_path):
    examples = [code for _, code in examples_that_stand_alone(needing_sglang=True)]
    assert len(examples) >= 3
    code = "\n".join(examples).replace("Qwen/Qwen3-8B", models.saved("Qwen3"))
    # The docs are written for a GPU, so their calls get the options that a CPU needs.
    preamble = (
        "import functools, sglang_compat as sc\n"
        "from tests.models import CPU\n"
        "sc.server_args = functools.partial(sc.server_args, **CPU)\n"
    )
    run("-c", preamble + code, PYTHONPATH=str(ROOT))


NEWER = """
import json, sys, warnings, torch
import sglang_compat as sc

with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    for _ in range(2):
        result = sc.translate({"enable_dp_attention": True, "dp_size": 2, "max_loaded_loras": 4})
print(result.kwargs)
print("WARNINGS", json.dumps([str(warning.message) for warning in caught]))
options = dict(device="cpu", attention_backend="torch_native", dtype="float32", max_total_tokens=64)
with sc.load_target(sys.argv[1], **options) as target:
    torch.save(tuple(target.capture(torch.tensor([[1, 2, 3]]))), sys.argv[2])
"""


@pytest.mark.target
@pytest.mark.on("newest")
def test_a_release_newer_than_the_catalogue_warns_once_and_works(tmp_path):
    package = tmp_path / PACKAGE.relative_to(ROOT)
    shutil.copytree(Path(sc.__file__).parent, package)
    (tmp_path / MATRIX.name).mkdir()
    releases = catalogue.load()
    newest, _ = releases.popitem()
    catalogue.save(releases, tmp_path)
    output = run("-c", NEWER, models.saved(), tmp_path / "out.pt", PYTHONPATH=str(package.parent))
    assert "{'attn_dp_size': 2, 'max_host_loras': 4}" in output
    warned = json.loads(re.search(r"^WARNINGS (.*)", output, re.MULTILINE)[1])
    assert sum(newest in text and list(releases)[-1] in text for text in warned) == 1
    captured = torch.load(tmp_path / "out.pt")
    assert models.distance(models.saved(), [1, 3, 4], captured, torch.tensor([[1, 2, 3]])) < 1e-4
