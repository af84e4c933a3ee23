"""`check_draft`, on drafts without values. tests/drafts shows the same faults on real servers."""

import subprocess
import sys

import pytest

import sglang_compat as sc
from sglang_compat._draft.export import exported
from tests.draft_checks.made_up import (
    DFLASH,
    EAGLE3,
    IDS,
    TARGET,
    changed,
    dflash_weights,
    eagle3_weights,
    layer,
    save,
    speculators,
)

pytestmark = pytest.mark.filterwarnings("error")
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
DSPARK = changed(
    DFLASH,
    architectures=["DSparkDraftModel"],
    dflash_config={**DFLASH["dflash_config"], "projector_type": "dspark", "markov_rank": 2},
)
DOMINO = changed(DFLASH, dflash_config={**DFLASH["dflash_config"], "projector_type": "domino"})
CONFIRMED = "sglang_compat_confirmed"
UNTRUNCATED = changed(EAGLE3, rope_scaling={**YARN, "truncate": False})
SLIDING = changed(DFLASH, layer_types=["sliding_attention"], sliding_window=4)


def names(draft, release="1.0.1", target=TARGET):
    problems = sc.check_draft(draft, target, release)
    return [problem.names[0] for problem in problems if problem.names != ("positions",)]


def messages(draft, release="1.0.1", target=TARGET):
    return " ".join(problem.message for problem in sc.check_draft(draft, target, release))


def target(architecture, **changes):
    return changed(TARGET, architectures=[architecture], **changes)


def layers(ids, **changes):
    return changed(EAGLE3, eagle_config={IDS: ids}, **changes)


@pytest.mark.parametrize("release", ["0.5.13", "0.5.20", "1.0.1"])
def test_whole_drafts_have_no_problem(tmp_path, release):
    model = save(tmp_path / "target", TARGET)
    assert sc.check_draft(save(tmp_path / "a", EAGLE3, eagle3_weights()), model, release) == ()
    assert sc.check_draft(save(tmp_path / "b", DFLASH, dflash_weights()), model, release) == ()


def test_positions_are_too_high_up_to_0_5_11():
    (problem,) = sc.check_draft(EAGLE3, release="0.5.11")
    assert "one too high" in problem.message
    assert sc.check_draft(EAGLE3, release="0.5.12") == ()


@pytest.mark.parametrize(
    ("config", "name", "last_wrong", "first_right"),
    [
        (changed(EAGLE3, rope_theta=..., rope_parameters={"rope_theta": 5e5}), "rope_theta", "0.5.9", "0.5.10"),
        (changed(EAGLE3, rope_parameters={**YARN, "rope_theta": 5e5}), "rope_theta", "0.5.9", "0.5.10"),
        (changed(EAGLE3, fc_norm=True), "fc_norm", "0.5.11", "0.5.12"),
        (changed(EAGLE3, use_aux_norm=True), "use_aux_norm", "0.5.11", "0.5.12"),
        (changed(EAGLE3, norm_output=True, _torchspec_version="1"), "norm_output", "0.5.11", "0.5.12"),
        (changed(EAGLE3, norm_before_fc=True), "norm_before_fc", "0.5.16", "0.5.17"),
        (changed(EAGLE3, eagle_config={"norm_before_fc": True}), "norm_before_fc", "0.5.16", "0.5.17"),
        (changed(EAGLE3, num_hidden_layers=2), "num_hidden_layers", "0.5.11", "0.5.12"),
        (layers([1, 2, 3, 4]), "eagle_config", "0.5.11", "0.5.12"),
        (changed(EAGLE3, draft_vocab_size=None), "draft_vocab_size", "0.5.1.post3", "0.5.2"),
        (changed(EAGLE3, rope_scaling={"type": "mrope", "mrope_section": [1, 1]}), "mrope_section", "0.5.20", "0.5.21"),
        (changed(UNTRUNCATED, **{CONFIRMED: ["truncate"]}), "truncate", "0.5.6.post2", "0.5.7"),
        (changed(DFLASH, partial_rotary_factor=0.5, **{CONFIRMED: ["partial_rotary_factor"]}), "partial_rotary_factor", "0.5.19", "0.5.20"),
        (changed(DFLASH, rope_theta=1e6), "speculative_algorithm", "0.5.10.post1", "0.5.12"),
        (DFLASH, "rope_theta", "0.5.12.post1", "0.5.13"),
        (SLIDING, "layer_types", "0.5.13.post1", "0.5.14"),
        (changed(DFLASH, is_causal=True), "is_causal", "0.5.16", "0.5.17"),
        (changed(SLIDING, is_causal=False), "is_causal", "0.5.16", "0.5.17"),
        (changed(DFLASH, dflash_config={}, mask_token_id=3), "mask_token_id", "0.5.17", "0.5.18"),
        (DOMINO, "projector_type", "0.5.19", "0.5.20"),
        (changed(DSPARK, markov_rank=2), "architectures", "0.5.16", "0.5.17"),
        (changed(DSPARK, markov_rank=2, sample_from_anchor=False), "sample_from_anchor", "0.5.18", "0.5.19"),
    ],
)  # fmt: skip
def test_each_difference_ends_where_the_releases_change(config, name, last_wrong, first_right):
    assert names(config, last_wrong) == [name]
    assert names(config, first_right) == []


@pytest.mark.parametrize(
    "config",
    [
        changed(EAGLE3, rope_theta=..., rope_parameters={"rope_theta": 10000, "rope_type": "default"}),
        changed(EAGLE3, rope_scaling=YARN, fc_norm=False, sliding_window=512),
        changed(EAGLE3, eagle_config=..., **{IDS: [1, 5, 8]}),  # the default of this target
        changed(EAGLE3, partial_rotary_factor=1.0),
        changed(EAGLE3, rope_parameters={"rope_type": "default", "partial_rotary_factor": 0.25}),
        changed(EAGLE3, **{IDS: [3, 4, 8]}),  # a copy for vLLM
    ],
)  # fmt: skip
def test_keys_without_an_effect_are_no_problem(config):
    assert names(config, "0.5.9") == []


@pytest.mark.parametrize(
    ("config", "name"),
    [
        (changed(EAGLE3, eagle_config=..., **{IDS: [2, 3, 7]}), f"eagle_config.{IDS}"),
        (changed(EAGLE3, tie_word_embeddings=True), "tie_word_embeddings"),
        (changed(EAGLE3, draft_vocab_size=...), "draft_vocab_size"),
        (changed(EAGLE3, target_hidden_size=None), "target_hidden_size"),
        (changed(EAGLE3, architectures=["LlamaForCausalLM"]), "architectures"),
        (changed(EAGLE3, norm_before_residual=True), "norm_before_residual"),
        (changed(EAGLE3, num_aux_hidden_states=4), "num_aux_hidden_states"),
        (layers([5]), "eagle_config"),
        (changed(EAGLE3, rope_scaling={"type": "dynamic", "factor": 2}), "rope_theta"),
        (changed(EAGLE3, rope_scaling={**YARN, "mrope_section": [1, 1]}), "mrope_section"),
        (changed(DFLASH, dflash_config={"target_layer_ids": [2, 7]}), "mask_token_id"),
        (changed(DFLASH, sample_from_anchor=True), "sample_from_anchor"),
        (changed(DFLASH, draft_vocab_size=4), "draft_vocab_size"),
        (changed(DFLASH, model_type="dflash"), "model_type"),
        (DSPARK, "markov_rank"),
        (speculators("eagle3", draft_vocab_size=4), "transformer_layer_config"),
    ],
)
def test_what_the_newest_release_gets_wrong_too(config, name):
    assert names(config) == [name]


def test_a_refusal_names_the_releases_that_work():
    config = changed(EAGLE3, fc_norm=True, norm_before_fc=True)
    assert "can serve it: 0.5.17 and later" in messages(config, "0.5.9")
    assert "No release can" in messages(changed(EAGLE3, norm_before_residual=True))


@pytest.mark.parametrize(
    ("config", "model", "cause"),
    [
        (EAGLE3, changed(TARGET, hidden_size=16), "width 8, but the target's have 16"),
        (EAGLE3, {"architectures": ["X"], "text_config": {"hidden_size": 16}}, "width 8"),
        (EAGLE3, changed(TARGET, vocab_size=32), "for 16 tokens"),
        (changed(EAGLE3, rope_scaling=YARN, max_position_embeddings=256), changed(TARGET, max_position_embeddings=512), "context_length of 256"),
        (layers([2, 3, 13]), TARGET, "The target has 12"),
        (layers([-1, 3, 7]), TARGET, "below 0"),
        (layers([7, 2, 3]), TARGET, "ascending order"),
        (layers([2, 3, 11]), TARGET, "cannot capture layer 11"),
        (changed(EAGLE3, eagle_config=..., **{IDS: [2, 6, 9]}), TARGET, "vLLM's default"),
        (DFLASH, changed(TARGET, num_hidden_layers=20), "for a target of 12 layers"),
        (EAGLE3, target("GPT2LMHeadModel"), "the states of GPT2LMHeadModel"),
        (EAGLE3, target("Gemma3ForCausalLM"), "0.5.12 to 0.5.16"),
    ],
)  # fmt: skip
def test_a_draft_that_does_not_fit_its_target(config, model, cause):
    assert len(sc.check_draft(config, model, "1.0.1")) == 1
    assert cause in messages(config, target=model)


def test_targets_differ_by_release():
    assert names(layers([2, 3, 11]), "0.5.16", target("GptOssForCausalLM")) == ["target"]
    assert names(layers([2, 3, 11]), "0.5.17", target("GptOssForCausalLM")) == []
    vision = target("Qwen2_5_VLForConditionalGeneration")
    assert "drops them" in messages(EAGLE3, "0.5.5.post3", vision)
    assert names(EAGLE3, "0.5.6", vision) == []
    assert (
        names(changed(EAGLE3, vocab_size=151936), target=changed(TARGET, vocab_size=152064)) == []
    )


def test_the_ids_for_deepseek_follow_the_release_once_the_trained_layers_are_known():
    deepseek = target("DeepseekV3ForCausalLM")
    assert "[1, 2, 6] or [2, 3, 7]" in messages(EAGLE3, target=deepseek)
    assert names(layers([1, 3, 7]), target=deepseek) == []
    config = exported(EAGLE3, "eagle3", [2, 3, 7], [3, 4, 8])
    assert names(config, "0.5.13", deepseek) == []
    assert "needs [2, 3, 7]" in messages(config, "0.5.12", deepseek)
    assert "needs [2, 3, 7]" in messages(config, "0.5.13", TARGET)
    first = exported(EAGLE3, "eagle3", [0, 3, 7], None)
    assert "cannot capture the layers [0, 3, 7]" in messages(first, "0.5.13", deepseek)


@pytest.mark.parametrize(
    ("config", "weights", "cause"),
    [
        (EAGLE3, {"d2t": ..., "t2d": ...}, "lacks d2t"),
        (EAGLE3, {"d2t": ("I64", [1, 4, 5, 9])}, "d2t and t2d name different tokens"),
        (EAGLE3, {"d2t": ("I64", [0] * 4), "t2d": ("BOOL", [1] * 16)}, "never filled in"),
        (EAGLE3, {"d2t": ("I64", [1, 3, 3, 14]), "t2d": ...}, "outside the vocabulary"),
        (EAGLE3, {"d2t": ("I64", [1, 3, 3])}, "the draft has 4 tokens"),
        (EAGLE3, {"d2t": [4]}, "saved as float32"),
        (EAGLE3, {"lm_head.weight": ...}, "lacks lm_head.weight"),
        (EAGLE3, {"lm_head.weight": [16, 8]}, "[16, 8], not [4, 8]"),
        (EAGLE3, {"fc.weight": [8, 32]}, "takes 4 of the target's layers"),
        (EAGLE3, {"fc_norm.0.weight": [8]}, "would drop fc_norm.0.weight"),
        (EAGLE3, {"midlayer.self_attn.q_norm.weight": [4]}, "would drop layers.0.self_attn.q_norm"),
        (changed(EAGLE3, fc_norm=True), {}, "lacks fc_norm.0.weight (and 2 more)"),
        (changed(EAGLE3, target_hidden_size=4), {"fc.weight": [8, 12]}, "lacks embed_tokens"),
    ],
)
def test_weights_that_do_not_fit_the_config(tmp_path, config, weights, cause):
    draft = save(tmp_path, config, changed(eagle3_weights(), **weights))
    (problem,) = sc.check_draft(draft, release="1.0.1")
    assert cause in problem.message


def test_names_of_weights_that_a_release_skips(tmp_path):
    for_vllm = save(tmp_path / "a", EAGLE3, eagle3_weights("layers.0"))
    assert "looks for midlayer." in messages(for_vllm, "0.5.11")
    assert names(for_vllm, "0.5.12") == []
    torchspec = save(
        tmp_path / "b", DFLASH, dflash_weights("context_proj", "context_norm", "final_norm")
    )
    assert "skips context_proj.weight" in messages(torchspec)
    deeper = {**eagle3_weights("layers.0"), **layer("layers.1", 8)}
    two_layers = save(tmp_path / "c", changed(EAGLE3, num_hidden_layers=2), deeper)
    assert "looks for layers.1.hidden_norm.weight" in messages(two_layers)


def test_specforges_norm_output_has_another_meaning(tmp_path):
    config = changed(EAGLE3, norm_output=True)
    assert "set norm_output to false" in messages(save(tmp_path, config, eagle3_weights()))
    assert names(save(tmp_path, config, eagle3_weights("layers.0"))) == []


@pytest.mark.parametrize(
    ("config", "key"),
    [
        (changed(EAGLE3, norm_output=True), "norm_output"),
        (changed(EAGLE3, partial_rotary_factor=0.5), "partial_rotary_factor"),
        (UNTRUNCATED, "truncate"),
    ],
)
def test_a_key_with_two_meanings_must_be_confirmed(config, key):
    assert names(config) == names({**config, CONFIRMED: ["another"]}) == [key]
    assert f'"{CONFIRMED}": ["{key}"]' in messages(config)
    assert names({**config, CONFIRMED: [key]}) == []


@pytest.mark.parametrize(
    ("config", "error", "cause"),
    [
        (changed(EAGLE3, architectures=["PEagleDraftModel"]), sc.UnsupportedError, "PEagleDraftModel"),
        (speculators("peagle"), sc.UnsupportedError, "peagle"),
        (changed(EAGLE3, architectures=...), sc.UnsupportedError, "names no architectures"),
        (changed(EAGLE3, hidden_size=...), sc.CompatError, "lacks hidden_size"),
        (changed(EAGLE3, hidden_size="8"), sc.CompatError, "hidden_size is '8'"),
        (changed(EAGLE3, eagle_config=[1]), sc.CompatError, "eagle_config is"),
        (changed(EAGLE3, **{CONFIRMED: True}), sc.CompatError, "Make it a list"),
        (layers("2,3,7"), sc.CompatError, "a list of whole numbers"),
        (changed(EAGLE3, **{IDS: [1, 2, 9]}), sc.ConflictError, "not used in training"),
        (changed(EAGLE3, rope_parameters={"rope_theta": 1e4}), sc.ConflictError, "two rope bases"),
        (changed(EAGLE3, rope_scaling=YARN, rope_parameters={"rope_type": "default"}), sc.ConflictError, "disagree"),
        (3, sc.CompatError, "not int"),
    ],
)  # fmt: skip
def test_a_config_that_cannot_be_understood(config, error, cause):
    with pytest.raises(error, match=cause):
        sc.check_draft(config, release="1.0.1")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_truncated_or_missing_file_is_named(tmp_path, name):
    path = save(tmp_path, EAGLE3, eagle3_weights()) / name
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(sc.CompatError, match=name):
        sc.check_draft(tmp_path, release="1.0.1")
    path.unlink()
    if name == "config.json":
        with pytest.raises(sc.CompatError, match=name):
            sc.check_draft(tmp_path, release="1.0.1")
    else:
        assert names(tmp_path) == [name]
        assert names(tmp_path / "config.json") == []


def test_draft_and_target_the_wrong_way_round():
    with pytest.raises(sc.CompatError, match="itself a draft"):
        sc.check_draft(EAGLE3, EAGLE3, "1.0.1")


def test_it_imports_nothing_heavy(tmp_path):
    program = "import sys, sglang_compat as sc; sc.check_draft(sys.argv[1], release='1.0.1'); print(*sys.modules)"
    draft = save(tmp_path, EAGLE3, eagle3_weights())
    modules = subprocess.check_output([sys.executable, "-c", program, draft], text=True).split()
    assert "sglang_compat._draft.check" in modules
    assert {"torch", "sglang", "transformers", "huggingface_hub"}.isdisjoint(modules)


def test_an_exported_config_is_a_copy_that_every_release_reads():
    given = changed(EAGLE3, architectures=None, rope_theta=..., **{IDS: [9, 9, 9]})
    given["rope_parameters"] = {**YARN, "rope_theta": 5e5}
    before = repr(given)
    config = exported(given, "eagle3", [1, 2, 4], [1, 2, 4])
    assert repr(given) == before
    assert config["eagle_config"] == {IDS: [1, 2, 4]}
    assert (config["rope_theta"], config["rope_scaling"]) == (5e5, YARN)
    assert names(config, "0.5.4") == names(config, "1.0.1") == []
    with pytest.raises(sc.UnsupportedError, match="ascending"):
        exported(given, "eagle3", [4, 1, 2], None)


def test_a_typing_error_is_named_by_its_line(tmp_path):
    (tmp_path / "config.json").write_text('{\n"hidden_size": 64,\n}')
    with pytest.raises(sc.CompatError, match=r"not valid JSON.*\(line [23]\)"):
        sc.check_draft(tmp_path, release="1.0.1")


def test_what_would_stop_sglang_after_the_target_has_loaded():
    section = {**DFLASH["dflash_config"], "mask_token_id": TARGET["vocab_size"]}
    assert names(changed(DFLASH, dflash_config=section)) == ["mask_token_id"]
    assert names(changed(EAGLE3, hidden_act="gelu")) == ["hidden_act"]


def test_yarns_gain():
    def yarn(**keys):
        return changed(EAGLE3, rope_scaling={**YARN, **keys})

    level = {"mscale": 1.0, "mscale_all_dim": 1.0}  # a gain of 1, and not 1 + ln(4) / 10
    assert "attn_factor 0.8782" in messages(yarn(**level), "0.5.15.post1")
    assert names(yarn(**level), "0.5.16") == names(yarn(), "0.5.15") == []
    assert names(yarn(**level, attn_factor=0.8782), "0.5.15") == []
    assert "attn_factor 1." in messages(yarn(**level, attn_factor=0.8782))
    assert "attn_factor 0.8782" in messages(yarn(attention_factor=1.0))


def test_scaling_that_transformers_4_did_not_read_is_not_exported():
    saved_by_5 = {**EAGLE3, "rope_parameters": YARN}
    saved_by_5.pop("rope_scaling", None)
    assert (
        exported(saved_by_5, "eagle3", [1, 2, 4], None)["rope_scaling"]["factor"] == YARN["factor"]
    )
    with pytest.raises(sc.ConflictError, match="Transformers 4 trains with"):
        exported({**saved_by_5, "rope_scaling": None}, "eagle3", [1, 2, 4], None)
