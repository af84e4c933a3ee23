"""`sglang-compat draft check`, and its `--fix`."""

import json
import os

import pytest

from sglang_compat._cli import main
from sglang_compat._draft.export import exported
from tests.draft_checks.made_up import (
    DFLASH,
    EAGLE3,
    IDS,
    TARGET,
    changed,
    dflash_weights,
    eagle3_weights,
    save,
    speculators,
)

TOP_LEVEL = changed(EAGLE3, eagle_config=..., **{IDS: [2, 3, 7]})


@pytest.fixture
def check(capsys):
    return lambda *words: (main(["draft", "check", *map(str, words)]), *capsys.readouterr())


def config_in(folder):
    return json.loads((folder / "config.json").read_bytes())


def test_each_release_gets_its_answer(check, tmp_path):
    save(tmp_path, EAGLE3, eagle3_weights())
    status, out, _ = check(tmp_path, "--release=0.5.9", "--release=1.0.1")
    assert status == 1
    assert "Stock SGLang 0.5.9 does not serve" in out
    assert "Stock SGLang 1.0.1 serves" in out
    assert check(tmp_path, "--release=1.0.1")[0] == 0


def test_json_says_what_is_fixable(check, tmp_path):
    save(tmp_path, TOP_LEVEL, eagle3_weights())
    problems = json.loads(check(tmp_path, "--release=0.5.9", "--json")[1])["problems"]
    assert [(row["release"], row["fixable"]) for row in problems] == [
        ("0.5.9", True),
        ("0.5.9", False),
    ]


def test_unreadable_input_has_a_status_of_its_own(check, tmp_path):
    status, out, err = check(tmp_path / "absent", "--release=1.0.1", "--json")
    assert status == 2
    assert "absent does not exist" in err
    assert json.loads(out)["problems"][0]["names"] == ["draft"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_fix_keeps_the_rest_of_the_text(check, tmp_path, newline):
    save(tmp_path, TOP_LEVEL, eagle3_weights())
    path = tmp_path / "config.json"
    odd = '{\n\t"note" : "caf\u00e9 \\"},", "eps": 1E-5, "tie_word_embeddings":true,\n'
    text = (odd + json.dumps(TOP_LEVEL)[1:-1] + "\n}\n").replace("\n", newline)
    path.write_bytes(text.encode())
    path.chmod(0o640)
    assert check(tmp_path, "--release=1.0.1", "--fix")[0] == 0
    fixed = path.read_bytes().decode()
    assert fixed.startswith(text.replace(":true", ":false").rstrip("\r\n}"))
    assert fixed.count("\n") == fixed.count(newline)
    assert config_in(tmp_path)["eagle_config"] == {IDS: [2, 3, 7]}
    assert path.stat().st_mode & 0o777 == 0o640
    assert "fixed" not in check(tmp_path, "--release=1.0.1", "--fix")[1]
    assert sorted(os.listdir(tmp_path)) == ["config.json", "model.safetensors"]


def test_fix_removes_a_byte_order_mark(check, tmp_path):
    path = save(tmp_path, EAGLE3, eagle3_weights()) / "config.json"
    clean = path.read_bytes()
    path.write_bytes(b"\xef\xbb\xbf" + clean)
    assert "byte order mark" in check(tmp_path, "--release=1.0.1")[1]
    assert check(tmp_path, "--release=1.0.1", "--fix")[0] == 0
    assert path.read_bytes() == clean


def test_fix_serves_all_named_releases_and_reports_what_remains(check, tmp_path):
    rope = {"rope_type": "linear", "factor": 2.0}
    config = changed(TOP_LEVEL, rope_theta=..., rope_parameters={**rope, "rope_theta": 5e5})
    save(tmp_path, config, eagle3_weights())
    status, out, _ = check(tmp_path, "--release=1.0.1", "--release=0.5.9", "--fix", "--json")
    assert [row["names"] for row in json.loads(out)["problems"]] == [["positions"]]
    assert status == 1
    added = {"rope_theta": 5e5, "rope_scaling": rope, "eagle_config": {IDS: [2, 3, 7]}}
    assert config_in(tmp_path) == {**config, **added}


@pytest.mark.parametrize(
    ("config", "weights", "section", "expected"),
    [
        (
            speculators("eagle3", draft_vocab_size=4, **{IDS: [3, 4, 8]}),
            eagle3_weights("layers.0"),
            "eagle_config",
            {IDS: [2, 3, 7]},
        ),
        (
            speculators("dflash", aux_hidden_state_layer_ids=[3, 8], mask_token_id=3),
            dflash_weights(),
            "dflash_config",
            DFLASH["dflash_config"],
        ),
    ],
)
def test_fix_converts_speculators_which_counts_from_one(
    check, tmp_path, config, weights, section, expected
):
    save(tmp_path, config, weights)
    assert check(tmp_path, "--release=0.5.14", "--release=1.0.1", "--fix")[0] == 0
    fixed = config_in(tmp_path)
    assert fixed[section] == expected
    assert fixed["hidden_size"] == 8
    assert fixed["transformer_layer_config"] == config["transformer_layer_config"]


def test_fix_changes_nothing_if_the_releases_need_different_ids(check, tmp_path):
    config = exported(EAGLE3, "eagle3", [2, 3, 7], None)
    draft = save(tmp_path / "draft", config, eagle3_weights())
    deepseek = save(tmp_path / "target", changed(TARGET, architectures=["DeepseekV3ForCausalLM"]))
    words = (draft, "--target", deepseek, "--fix", "--release=1.0.1")
    status, _, err = check(*words, "--release=0.5.12")
    assert (status, config_in(draft)) == (1, config)
    assert "different values" in err
    assert check(*words)[0] == 0
    assert config_in(draft)["eagle_config"] == {IDS: [3, 4, 8]}


def test_fix_leaves_the_hubs_cache_alone(check, tmp_path):
    (tmp_path / "snapshots").mkdir()
    draft = save(tmp_path / "snapshots" / "abc", TOP_LEVEL, eagle3_weights())
    status, _, err = check(draft, "--release=1.0.1", "--fix")
    assert (status, config_in(draft)) == (2, TOP_LEVEL)
    assert "hub's cache" in err


def test_fix_takes_a_missing_draft_vocab_size_from_the_head(check, tmp_path):
    save(tmp_path, changed(EAGLE3, draft_vocab_size=...), eagle3_weights())
    assert check(tmp_path, "--release=1.0.1", "--fix")[0] == 0
    assert config_in(tmp_path) == EAGLE3


def test_an_export_keeps_its_head_though_its_config_came_from_a_tied_target(check, tmp_path):
    config = exported(changed(EAGLE3, tie_word_embeddings=True), "eagle3", [2, 3, 7], None)
    assert check(save(tmp_path, config, eagle3_weights()), "--release=1.0.1")[0] == 0


def test_a_note_says_that_the_default_layers_are_assumed(check, tmp_path):
    status, out, _ = check(
        save(tmp_path, changed(EAGLE3, eagle_config=...), eagle3_weights()), "--release=1.0.1"
    )
    assert (status, "names no layers" in out) == (0, True)
