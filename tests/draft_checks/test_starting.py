"""What is decided about a draft before SGLang starts."""

import json
from pathlib import Path

import pytest

import sglang_compat as sc
from sglang_compat._draft import starting
from tests.draft_checks.made_up import (
    DFLASH,
    EAGLE3,
    IDS,
    TARGET,
    changed,
    dflash_weights,
    eagle3_weights,
    save,
)

pytestmark = pytest.mark.filterwarnings("error")
PATH, ALGORITHM = "speculative_draft_model_path", "speculative_algorithm"
TOP_LEVEL = changed(EAGLE3, eagle_config=..., **{IDS: [2, 3, 7]})


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def start(
        config,
        release="1.0.1",
        *,
        target=TARGET,
        written_for=None,
        passthrough=(),
        strict=True,
        **options,
    ):
        monkeypatch.setattr(starting, "get_release", lambda: sc.get_release(release))
        is_dflash = "dflash_config" in config
        draft = save(
            tmp_path / "draft", config, dflash_weights() if is_dflash else eagle3_weights()
        )
        given = {"model_path": save(tmp_path / "target", target), PATH: draft}
        given[ALGORITHM] = "DFLASH" if is_dflash else "EAGLE3"
        return starting.for_draft({**given, **options}, written_for, passthrough, strict)

    return start


def served_config(started):
    return json.loads(Path(started.changes[PATH], "config.json").read_text())


def test_a_right_draft_is_left_alone(start):
    assert start(EAGLE3) == ({}, None)
    assert start(EAGLE3, speculative_algorithm=None) == ({}, None)


def test_a_mended_config_is_served_from_a_folder_of_links(start, tmp_path):
    started = start(TOP_LEVEL)
    assert served_config(started)["eagle_config"] == {IDS: [2, 3, 7]}
    weights = Path(started.changes[PATH], "model.safetensors")
    assert weights.readlink() == tmp_path / "draft" / "model.safetensors"
    assert json.loads((tmp_path / "draft" / "config.json").read_text()) == TOP_LEVEL
    assert start(TOP_LEVEL) == started
    assert start(changed(TOP_LEVEL, **{IDS: [1, 3, 7]})) != started


def test_a_cache_that_cannot_be_written_is_named(start, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(sc.CompatError, match="XDG_CACHE_HOME"):
        start(TOP_LEVEL)


def test_a_refusal_gives_way_to_strict_false_and_to_passthrough(start):
    config = changed(EAGLE3, norm_before_residual=True)
    with pytest.raises(sc.UnsupportedError, match="norm_before_residual"):
        start(config)
    with pytest.warns(sc.CompatWarning, match="norm_before_residual"):
        start(config, strict=False)
    assert start(config, "0.5.9", passthrough=["--speculative-draft-model-path"]) == ({}, None)


def test_a_draft_for_another_target_is_a_conflict_also_with_overrides(start):
    wider = changed(TARGET, hidden_size=16)
    with pytest.raises(sc.ConflictError, match="width"):
        start(EAGLE3, target=wider, json_model_override_args='{"max_position_embeddings": 9}')
    assert start(EAGLE3, target=wider, json_model_override_args='{"hidden_size": 8}') == ({}, None)


def test_the_draft_chooses_the_algorithm(start):
    sizes = {"speculative_num_steps": 3, "speculative_num_draft_tokens": 5}
    with pytest.warns(sc.CompatWarning, match="not with EAGLE"):
        assert start(EAGLE3, speculative_algorithm="eagle", **sizes).changes == {
            ALGORITHM: "EAGLE3"
        }
    with pytest.warns(sc.CompatWarning):
        started = start(DFLASH, speculative_algorithm="EAGLE3", **sizes)
    assert started.applied_to({"tp_size": 2, **sizes}) == {"tp_size": 2, ALGORITHM: "DFLASH"}
    with pytest.warns(sc.CompatWarning, match="one step"):
        assert start(DFLASH, **sizes).changes == {"speculative_num_steps": None}


@pytest.mark.parametrize("algorithm", ["EAGLE", "NEXTN", "STANDALONE"])
def test_other_kinds_of_draft_get_only_their_positions_repaired(start, algorithm):
    assert start(TARGET, "0.5.11", speculative_algorithm=algorithm).repairs.positions
    assert start(TARGET, "0.5.12", speculative_algorithm=algorithm) == ({}, None)


@pytest.mark.parametrize("architecture", ["PEagleDraftModel", "LlamaForCausalLMEagle"])
def test_an_architecture_that_is_not_eagle3_is_refused(start, architecture):
    with pytest.raises(sc.UnsupportedError, match=architecture):
        start(changed(EAGLE3, architectures=[architecture]))


def test_written_for_says_what_deepseeks_ids_mean(start):
    deepseek = changed(TARGET, architectures=["DeepseekV3ForCausalLM"])
    with pytest.raises(sc.ConflictError, match="sglang_compat_layers"):
        start(EAGLE3, target=deepseek)
    newer = start(EAGLE3, target=deepseek, written_for="0.5.9")
    assert served_config(newer)["eagle_config"] == {IDS: [3, 4, 8]}
    older = start(EAGLE3, "0.5.12", target=deepseek, written_for="0.5.14")
    assert served_config(older)["eagle_config"] == {IDS: [1, 2, 6]}


LENGTH = "max_position_embeddings"


@pytest.mark.parametrize(
    ("options", "length"),
    [
        ({}, 256),
        ({"context_length": 100}, 100),
        ({"json_model_override_args": '{"rope_scaling": {"type": "linear", "factor": 2}}'}, 512),
    ],
)
def test_a_draft_gets_its_targets_context(start, options, length):
    short, target = changed(EAGLE3, **{LENGTH: 64}), changed(TARGET, **{LENGTH: 256})
    assert served_config(start(short, target=target, **options)) == {**short, LENGTH: length}
    assert start(short, target=target, context_length=64) == ({}, None)


@pytest.mark.parametrize("key", ["rope_scaling", "rope_parameters"])
def test_a_dynamic_rope_is_served_unscaled_and_for_the_whole_context(start, key):
    dynamic = changed(EAGLE3, **{key: {"rope_type": "dynamic", "factor": 4}, LENGTH: 64})
    config = served_config(start(dynamic, target=changed(TARGET, **{LENGTH: 256})))
    assert (config[key]["rope_type"], config[LENGTH]) == ("default", 256)
    assert "factor" not in config[key]


def test_a_context_that_the_rope_depends_on_is_kept(start):
    yarn = changed(EAGLE3, rope_scaling={"rope_type": "yarn", "factor": 2}, **{LENGTH: 64})
    assert start(yarn, target=changed(TARGET, **{LENGTH: 256})) == ({}, None)


def test_only_overrides_about_the_target_are_kept_from_the_draft(start):
    overrides = json.dumps({"rope_theta": 10, "eagle_config": {}})
    assert start(EAGLE3, json_model_override_args=overrides).repairs.targets_keys == ("rope_theta",)
