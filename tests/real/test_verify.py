"""`sglang-compat verify`."""

import json

import pytest

from sglang_compat._cli import main
from sglang_compat._model.families import hooks
from sglang_compat._target.verify import command, output
from tests import emulation
from tests.models import reference, saved
from tests.ranks import ON_A_FEW_RELEASES, on_ranks

pytestmark = [pytest.mark.target, pytest.mark.runs]
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def verify(capsys):
    def verify(path, *arguments, flags=(), dtype="float32"):
        cpu = ["--device", "cpu", "--attention-backend", "torch_native", "--dtype", dtype]
        status = main(["verify", str(path), *arguments, "--", *cpu, *flags])
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in arguments else out, err

    return verify


def capture_one_layer_early(monkeypatch):
    def one_early(model, hook, ids, mark=hooks.mark):
        return mark(model, hook, [layer - 1 for layer in ids])

    monkeypatch.setattr(hooks, "mark", one_early)
    emulation.without_checks(monkeypatch)


def test_each_layer_is_reported_with_progress_on_stderr(verify, monkeypatch):
    monkeypatch.setattr(output, "_EVERY_SECONDS", 0.01)
    status, out, err = verify(saved(), "--method", "dflash", "--layers", "2", "6")
    assert status == 0
    rows = [line.split("  ")[0] for line in out.splitlines() if line.endswith("  ok")]
    assert rows == ["layer 2", "layer 6", "last_hidden", "logits"]
    assert "Loading the target: 0 s so far" in err


@pytest.mark.on("0.5.9", "newest")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_pretrained_model_passes(verify, local, dtype):
    status, report, _ = verify(local(SMOL), "--json", dtype=dtype)
    assert (status, report["ok"], report["dtype"], report["notes"]) == (0, True, dtype, [])


@pytest.mark.parametrize("path", [None, pytest.param(SMOL, marks=pytest.mark.on("newest"))])
def test_a_wrong_layer_fails_in_bfloat16(verify, monkeypatch, local, path):
    capture_one_layer_early(monkeypatch)
    status, report, _ = verify(local(path) if path else saved(), "--json", dtype="bfloat16")
    assert (status, report["ok"]) == (1, False)
    *layers, last_hidden, logits = report["results"]
    assert last_hidden["ok"]
    assert logits["ok"]
    for result in layers:
        assert result["error"] > result["tolerance"]
        assert result["name"] == f"layer {result['closer_to'] + 1}"


def test_a_wrong_layer_fails_also_within_the_tolerance(verify, monkeypatch):
    capture_one_layer_early(monkeypatch)
    monkeypatch.setattr(command, "tolerance_of", lambda *_: 10.0)
    status, out, _ = verify(saved(), "--layers", "3")
    assert status == 1
    assert "these are the states of layer 2" in out


@pytest.mark.parametrize("architecture", ["Qwen3", "Qwen3Moe"])
def test_depth_needs_only_the_files_of_the_first_layers(verify, tmp_path, architecture):
    reference(saved(architecture)).save_pretrained(tmp_path, max_shard_size="200KB")
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    (tmp_path / index["weight_map"]["model.layers.5.self_attn.o_proj.weight"]).unlink()
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    status, report, _ = verify(tmp_path, "--depth", "3", "--json")
    assert status == 0
    assert [result["name"] for result in report["results"]][:3] == [
        "layer 0",
        "layer 1",
        "last_hidden",
    ]
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_an_ignored_window_is_noted_and_an_override_reaches_both_sides(verify):
    path = saved("Mistral", sliding_window=5)
    status, out, _ = verify(path)
    assert status == 0
    assert "refuses sequences of more than 5 tokens" in out
    status, out, _ = verify(path, flags=["--json-model-override-args", '{"sliding_window": null}'])
    assert status == 0
    assert "refuses" not in out


@pytest.mark.parametrize(
    ("arguments", "flags", "status", "message"),
    [
        (["--layers", "99"], [], 2, "do not fit"),
        (["--depth", "1"], [], 2, "at least 2"),
        ([], ["--tp-size", "2"], 2, "torchrun --nproc-per-node 2"),
        ([], ["--model-path", "other"], 2, "differ"),
        ([], ["--no-such-flag"], 2, "--no-such-flag"),
        ([], ["--attention-backend", "torch-native"], 2, "torch-native"),
        ([], ["--model-impl", "transformers"], 1, "falls back to the Transformers"),
    ],
)
def test_bad_usage_and_refusals(verify, arguments, flags, status, message):
    found, _, err = verify(saved(), *arguments, flags=flags)
    assert found == status
    assert message in err


def test_a_missing_model(verify, tmp_path):
    status, report, _ = verify(tmp_path / "absent", "--json")
    assert status == 2
    assert "does not exist" in report["problems"][0]["message"]


@ON_A_FEW_RELEASES
def test_one_wrong_replica_fails_the_run_on_every_rank(verify, tmp_path, monkeypatch):
    path = saved()

    def work(rank):
        status, out, _ = verify(path, flags=["--tp-size", "2"])
        assert (status, "ranks: 4" in out) == (0, rank == 0)
        if rank >= 2:
            capture_one_layer_early(monkeypatch)
        assert verify(path, flags=["--tp-size", "2"])[0] == 1

    on_ranks(4, work, tmp_path)
