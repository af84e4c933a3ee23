"""`sglang-compat draft verify`, on real servers."""

import json
import os
from pathlib import Path

import pytest

from sglang_compat._accept import serving as accept_serving
from sglang_compat._accept import states
from sglang_compat._cli import main
from sglang_compat._releases import drafts
from tests.drafts import serving, toys
from tests.drafts.serving import BEST
from tests.servers import setup

pytestmark = pytest.mark.runs
on, slow = pytest.mark.on, pytest.mark.slow
EAGLE3_KEY = "eagle_aux_hidden_state_layer_ids"
# Older releases serve DFlash in no other dtype.
BFLOAT16 = ["--dtype", "bfloat16"]


@pytest.fixture
def verify(capfd, tmp_path):
    prompts = tmp_path / "prompts.jsonl"
    prompts.write_text("\n".join(json.dumps({"input_ids": row}) for row in toys.prompts(3)))

    def verify(draft, *arguments, flags=(), target=None, as_json=True):
        given = ["--target", target or toys.target(), "--prompts", str(prompts)]
        given += ["--max-new-tokens", "25", *arguments, *(["--json"] if as_json else [])]
        status = main(
            ["draft", "verify", draft, *given, "--", *setup.as_flags(serving.CPU), *flags]
        )
        out, verify.err = capfd.readouterr()
        print(out, verify.err[-3000:])  # for a test that fails
        return status, json.loads(out) if as_json else out

    return verify


def assert_is_served_as_trained(status, report, best=BEST):
    assert (status, report["ok"]) == (0, True)
    assert report["accept_length"] == report["expected_accept_length"] == best


def test_a_draft_is_repaired_and_reaches_what_is_expected(verify):
    status, report = verify(top_level_layers())
    assert_is_served_as_trained(status, report)
    assert [row["expected"] for row in report["by_position"]] == [1, 1, 1]
    assert (report["layers"], report["tokens"]) == (list(toys.LAYERS), 72)
    assert "Generating...\n" in verify.err
    assert "  3 of 3\n" in verify.err


def top_level_layers():
    return toys.edited(toys.eagle3(), eagle_config=None, **{EAGLE3_KEY: toys.LAYERS})


def only_rope_parameters():
    return toys.edited(toys.eagle3(), rope_theta=None)


# One step has no positions to get wrong, so these show only their own fault.
ONE_STEP = ["--speculative-num-steps", "1"]


REPAIRABLE = [
    pytest.param(top_level_layers, [], BEST, marks=on("newest"), id="layer ids"),
    pytest.param(toys.eagle3, ["--speculative-algorithm", "EAGLE"], BEST, marks=on("1.0.1"), id="EAGLE"),
    pytest.param(toys.eagle3, [], BEST, marks=on("0.5.9"), id="positions"),
    pytest.param(only_rope_parameters, ONE_STEP, 2, marks=on("0.5.9"), id="rope_parameters"),
    pytest.param(toys.dflash, BFLOAT16, BEST, marks=on("0.5.12"), id="DFlash's rope"),
]  # fmt: skip
FC_NORM = pytest.param(lambda: toys.eagle3("fc_norm"), ONE_STEP, 2, marks=on("0.5.9"), id="fc_norm")


@slow
@pytest.mark.parametrize(("draft", "flags", "best"), [*REPAIRABLE, FC_NORM])
def test_a_stock_release_with_a_fault_fails(verify, draft, flags, best):
    status, report = verify(draft(), "--stock", flags=flags)
    assert (status, report["ok"], report["conclusive"]) == (1, False, True)
    assert report["expected_accept_length"] == best
    assert 1 <= report["accept_length"] < 0.8 * best
    last = report["by_position"][-1]
    assert last["expected"] > 0.6
    if draft is toys.dflash:  # this release's worker keeps no counts by position
        assert last["accepted"] is None
    else:
        assert last["accepted"] < 0.6


@slow
@pytest.mark.parametrize(("draft", "flags", "best"), REPAIRABLE[1:])
def test_the_same_release_passes_with_the_repair(verify, draft, flags, best):
    assert_is_served_as_trained(*verify(draft(), flags=flags), best=best)


@on("0.5.9")
def test_a_fault_without_a_repair_fails_before_a_server_starts(verify):
    status, report = verify(toys.eagle3("fc_norm"))
    assert status == 1
    assert "fc_norm" in report["problems"][0]["message"]
    assert "without the draft" not in verify.err


@slow
@on("0.5.9")
def test_a_stock_release_passes_where_its_fault_cannot_act(verify):
    assert_is_served_as_trained(*verify(toys.eagle3(), "--stock", flags=ONE_STEP), best=2)


@slow
@on("0.5.9")
def test_a_draft_that_does_not_load_fails(verify):
    status, report = verify(toys.eagle3(layers=toys.FOUR_LAYERS), "--stock")
    assert (status, report["accept_length"], report["expected_accept_length"]) == (1, None, BEST)
    assert "serves the target alone, but NOT with this draft" in report["verdict"]


@slow
@on("0.5.9", "0.5.14", "newest")
def test_a_weak_draft_passes_with_the_same_figures_by_position(verify):
    status, report = verify(toys.eagle3(vocabulary=15), "--max-new-tokens", "26")
    assert status == 0
    assert 1.2 < report["accept_length"] == report["expected_accept_length"] < 3
    assert all(0 < row["accepted"] == row["expected"] < 1 for row in report["by_position"])
    assert "too small" in report["verdict"]


@slow
@on("0.5.14", "newest")
def test_dflash_is_reported_as_a_table(verify):
    status, out = verify(toys.dflash(), flags=BFLOAT16, as_json=False)
    assert status == 0
    assert "position 3       100.0%    100.0%\naccept length      4.00      4.00\n" in out


@slow
@on("newest")
def test_a_tree_on_two_ranks_is_checked_as_a_chain(verify):
    setup.bind_two_ranks()
    tree = {
        "speculative_num_steps": 2,
        "speculative_eagle_topk": 2,
        "speculative_num_draft_tokens": 5,
    }
    status, report = verify(toys.eagle3(), flags=setup.as_flags({**tree, "tp_size": 2}))
    assert_is_served_as_trained(status, report, best=3)
    assert [note[:42] for note in report["notes"]] == ["The draft was served as a chain of 2 steps"]


@slow
@on("newest")
def test_specforges_norm_output_is_found_even_where_load_target_fails(verify, monkeypatch):
    def load_target(*arguments, **options):
        raise TypeError("ModelRunner takes other arguments")

    monkeypatch.setattr(states, "load_target", load_target)
    status, report = verify(toys.edited(toys.eagle3(), norm_output=True))
    assert (status, report["expected_accept_length"]) == (1, BEST)
    assert "sglang_compat_confirmed" in report["verdict"]
    from_transformers, meaning = report["notes"]
    assert "ModelRunner takes other arguments" in from_transformers
    assert "4.00 with SpecForge's. Set norm_output to false" in meaning


@slow
@on("newest")
def test_sglangs_norm_output_is_confirmed(verify):
    status, report = verify(toys.eagle3("norm_output"))
    assert_is_served_as_trained(status, report)
    assert "Keep norm_output" in report["notes"][0]


@slow
@on("0.5.9")
def test_norm_output_is_decided_on_a_release_that_is_refused_for_it(verify):
    status, report = verify(toys.edited(toys.eagle3(), norm_output=True))
    assert (status, report["accept_length"], report["expected_accept_length"]) == (1, None, BEST)
    assert "Set norm_output to false" in report["notes"][0]


@slow
@on("newest")
def test_layer_ids_that_were_meant_for_another_release_are_found(verify, monkeypatch):
    def captured_by(ids, architecture, algorithm, release):
        return tuple(layer - (not release.since("0.5.12")) for layer in ids)

    monkeypatch.setattr(drafts, "captured_by", captured_by)
    draft = toys.edited(toys.eagle3(layers=(1, 4, 5)), eagle_config={EAGLE3_KEY: [2, 5, 6]})
    status, report = verify(draft)
    assert (status, report["layers"], report["expected_accept_length"]) == (1, [1, 4, 5], BEST)
    assert "Add them to its config as sglang_compat_layers" in report["notes"][0]


@slow
@on("newest")
def test_a_target_that_does_not_start_is_not_the_drafts_fault(verify):
    status, report = verify(toys.eagle3(), flags=["--tp-size", "2", "--ep-size", "3"])
    assert status == 2
    assert "The server did not start" in report["problems"][0]["message"]


def truncated(name, model=toys.eagle3):
    file = Path(toys.edited(model()), name)
    os.truncate(file, file.stat().st_size // 2)
    return str(file.parent)


def without(name):
    file = Path(toys.edited(toys.eagle3()), name)
    file.unlink()
    return str(file.parent)


@on("newest")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda verify: verify("./missing"), "does not exist"),
        (lambda verify: verify(truncated("model.safetensors")), "model.safetensors is damaged"),
        (lambda verify: verify(toys.eagle3(), target=truncated("model.safetensors", toys.target)), "model.safetensors is damaged"),
        (lambda verify: verify(truncated("config.json")), "config.json cannot be read"),
        (lambda verify: verify(without("model.safetensors")), "holds no weights"),
        (lambda verify: verify(without("config.json")), "config.json cannot be read"),
        (lambda verify: verify(toys.edited(toys.eagle3(), architectures=["NewDraft"])), "NewDraft"),
        (lambda verify: verify(toys.target()), "has the architecture LlamaForCausalLM"),
        (lambda verify: verify(toys.eagle3(), target="./missing"), "does not exist"),
        (lambda verify: verify(toys.eagle3(), "--prompts", "missing"), "Cannot read missing"),
        (lambda verify: verify(toys.eagle3(), "--max-new-tokens", "1"), "at least 3"),
        (lambda verify: verify(toys.edited(toys.eagle3(), eagle_config={EAGLE3_KEY: [2, 5, 9]})), "a model of 8 layers"),
        (lambda verify: verify(toys.edited(toys.eagle3(), fc_norm=True), "--stock"), "no weight fc_norm.0"),
        (lambda verify: verify(toys.eagle3(), flags=["--speculative-algorithm", "NGRAM"]), "is for EAGLE3"),
        (lambda verify: verify(toys.eagle3(), flags=["--speculative-num-steps", "0"]), "proposes no tokens"),
        (lambda verify: verify(toys.eagle3(), flags=["--speculative-draft-model-path", "x"]), "DRAFT differ"),
        (lambda verify: verify(toys.eagle3(), flags=["--nnodes", "2"]), "one machine"),
    ],
)  # fmt: skip
def test_bad_input_is_refused_before_a_server_starts(verify, monkeypatch, call, message):
    monkeypatch.delattr(accept_serving, "launch")
    status, report = call(verify)
    assert status == 2
    assert message in report["problems"][0]["message"]
