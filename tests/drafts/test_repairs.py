"""Each fault on stock SGLang, and what this library makes of it: a repair or a refusal."""

import json
import math
from pathlib import Path

import pytest
import safetensors.torch

import sglang_compat as sc
from tests.drafts import serving, toy_target, toys
from tests.servers import setup

IDS = "eagle_aux_hidden_state_layer_ids"
STOCK = {"passthrough": ["speculative_draft_model_path"]}
RIGHT, WRONG = 0.97 * serving.BEST, 0.9 * serving.BEST
since = sc.get_release().since
needs_dflash = pytest.mark.skipif(not since("0.5.11"), reason="DFlash needs 0.5.11")


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def accept_length(draft, algorithm="EAGLE3", **changes):
    with serving.engine(serving.options(toys.target(), draft, algorithm, **changes)) as engine:
        return serving.accept_length(serving.generate(engine, toys.prompts()))


def unrepaired(draft, algorithm="EAGLE3", **changes):
    """Only the positions are repaired, so that they hide no other fault."""
    from sglang_compat._draft import starting

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(starting, "_draft_in", lambda *_: None)
        return accept_length(draft, algorithm, **changes)


def problems(draft):
    found = sc.check_draft(draft, toys.target())
    return [problem for problem in found if problem.names != ("positions",)]


def assert_repaired(draft, algorithm="EAGLE3", *, stock_is_wrong=True):
    before = {path: path.read_bytes() for path in Path(draft).iterdir()}
    assert bool(problems(draft)) == stock_is_wrong
    length = unrepaired(draft, algorithm)
    assert length < WRONG if stock_is_wrong else length > RIGHT
    assert accept_length(draft, algorithm) > RIGHT
    assert {path: path.read_bytes() for path in Path(draft).iterdir()} == before


def assert_served_only_from(release, draft, algorithm="EAGLE3"):
    if since(release):
        assert accept_length(draft, algorithm) > RIGHT
        return
    assert unrepaired(draft, algorithm) < WRONG
    with pytest.raises(sc.UnsupportedError, match=f"{release} and later"):
        accept_length(draft, algorithm)


def renamed(draft, **names):
    copy = toys.edited(draft)
    path = Path(copy, "model.safetensors")
    weights = safetensors.torch.load(path.read_bytes())
    parts = (name.partition(".") for name in weights)
    new_names = (names.get(first, first) + dot + rest for first, dot, rest in parts)
    safetensors.torch.save_file(dict(zip(new_names, weights.values(), strict=True)), path)
    return copy


def test_positions():
    stock = accept_length(toys.eagle3(), **STOCK)
    assert stock > RIGHT if since("0.5.12") else stock < WRONG
    assert accept_length(toys.eagle3()) > RIGHT


@pytest.mark.on("0.5.6", "0.5.6.post1", "0.5.6.post2")
def test_the_release_that_loses_the_rope_base():
    loses_it = str(sc.get_release().version) == "0.5.6.post1"
    assert_repaired(toys.eagle3(), stock_is_wrong=loses_it)


def test_layer_ids_at_the_top_level():
    assert_repaired(toys.edited(toys.eagle3(), eagle_config=None, **{IDS: toys.LAYERS}))


@pytest.mark.slow
def test_a_built_server_args_is_repaired_too():
    draft = toys.edited(toys.eagle3(), eagle_config=None, **{IDS: toys.LAYERS})
    args = sc.server_args(**serving.options(toys.target(), draft))
    with serving.engine({"server_args": args}) as engine:
        assert serving.accept_length(serving.generate(engine, toys.prompts())) > RIGHT
    assert args.speculative_draft_model_path == draft


@pytest.mark.slow
def test_a_context_shorter_than_the_targets():
    draft = toys.edited(toys.eagle3(), max_position_embeddings=16)
    assert problems(draft)
    assert accept_length(draft) > RIGHT


@pytest.mark.slow
@pytest.mark.on("0.5.1", "0.5.9", "newest")
def test_a_context_shorter_than_the_targets_on_stock():
    draft = toys.edited(toys.eagle3(), max_position_embeddings=16)
    with pytest.raises(sc.ServerError, match="context_length"):
        sc.launch(**serving.options(toys.target(), draft, **STOCK))


@pytest.mark.slow
def test_overrides_of_the_targets_rope():
    base = {"rope_theta": toy_target.CONFIG["rope_theta"]}  # so that the target stays as it is
    rope = json.dumps({**base, "rope_parameters": {"rope_type": "default", **base}})
    assert unrepaired(toys.eagle3(), json_model_override_args=rope) < WRONG
    assert accept_length(toys.eagle3(), json_model_override_args=rope) > RIGHT


@pytest.mark.slow
def test_yarns_mscale():
    """The same draft: its frequencies stay, and smaller queries make up for the rope's gain."""
    gain, slope = 10, 0.1 * math.log(4)
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048}
    yarn |= {"mscale": (gain * (1 + slope) - 1) / slope, "mscale_all_dim": 1.0}
    draft = toys.edited(toys.eagle3(), rope_scaling=yarn, rope_parameters=None)
    path = Path(draft, "model.safetensors")
    weights = safetensors.torch.load(path.read_bytes())
    weights["midlayer.self_attn.q_proj.weight"] /= gain**2
    safetensors.torch.save_file(weights, path)
    assert_repaired(draft, stock_is_wrong=not since("0.5.16"))


def test_the_algorithms_name():
    with pytest.warns(sc.CompatWarning, match="not with EAGLE"):
        assert accept_length(toys.eagle3(), speculative_algorithm="EAGLE") > RIGHT


@pytest.mark.on("newest")
@pytest.mark.slow
def test_the_algorithms_name_on_stock():
    assert accept_length(toys.eagle3(), speculative_algorithm="EAGLE", **STOCK) < WRONG


def test_a_rope_base_saved_by_transformers_5():
    draft = toys.edited(toys.eagle3(), rope_theta=None)
    assert_repaired(draft, stock_is_wrong=not since("0.5.10"))


@pytest.mark.slow
def test_rope_scaling_saved_by_transformers_5():
    draft = toys.edited(toys.eagle3(rope_factor=2), rope_scaling=None)
    assert_repaired(draft, stock_is_wrong=not since("0.5.10"))


@pytest.mark.slow
@pytest.mark.on("0.5.1", "0.5.9", "newest")
def test_a_dynamic_rope():
    """Within the context, trainers leave it unscaled."""
    dynamic = {"rope_type": "dynamic", "factor": 8.0}
    assert_repaired(toys.edited(toys.eagle3(), rope_scaling=dynamic, rope_parameters=None))


@pytest.mark.slow
@pytest.mark.on("0.5.9", "0.5.20", "0.5.21", "newest")
def test_m_rope():
    """For text it is the plain rope."""
    mrope = {"rope_type": "default", "mrope_section": [4, 6, 6]}
    draft = toys.edited(toys.eagle3(), rope_scaling=mrope, rope_parameters=None)
    assert_served_only_from("0.5.21", draft)


@pytest.mark.slow
def test_a_head_that_the_config_ties():
    draft = toys.edited(toys.eagle3(), tie_word_embeddings=True)
    added = set(problems(draft)) - set(problems(toys.eagle3()))
    assert [problem.names for problem in added] == [("tie_word_embeddings",)]
    assert accept_length(draft) > RIGHT


@pytest.mark.slow
def test_weights_named_for_vllm():
    draft = renamed(toys.eagle3(), midlayer="layers.0")
    assert bool(problems(draft)) != since("0.5.12")
    assert accept_length(draft) > RIGHT


@pytest.mark.slow
def test_the_format_of_speculators():
    draft = Path(renamed(toys.eagle3(), midlayer="layers.0"))
    decoder = json.loads((draft / "config.json").read_text())
    own = {key: decoder.pop(key) for key in ("architectures", "eagle_config", "draft_vocab_size")}
    config = {
        "architectures": ["Eagle3DraftModel"],
        "speculators_model_type": "eagle3",
        "transformer_layer_config": decoder,
        "draft_vocab_size": own["draft_vocab_size"],
        "target_hidden_size": None,
        IDS: [layer + 1 for layer in toys.LAYERS],
    }
    (draft / "config.json").write_text(json.dumps(config))
    assert accept_length(draft) > RIGHT


@pytest.mark.parametrize(
    ("norm", "release"),
    [
        ("fc_norm", "0.5.12"),
        pytest.param("norm_output", "0.5.12", marks=pytest.mark.slow),
        pytest.param("norm_before_fc", "0.5.17", marks=pytest.mark.slow),
    ],
)
def test_norms(norm, release):
    assert_served_only_from(release, toys.eagle3(norm))


@pytest.mark.slow
def test_four_layers():
    draft = toys.eagle3(layers=toys.FOUR_LAYERS)
    if since("0.5.12"):
        assert accept_length(draft) > RIGHT
    else:
        with pytest.raises(sc.UnsupportedError, match="three of the target's layers"):
            accept_length(draft)


@pytest.mark.slow
@pytest.mark.on("0.5.4", "0.5.7", "0.5.9")
def test_positions_with_data_parallelism():
    assert accept_length(toys.eagle3(), dp_size=2) > RIGHT


@pytest.fixture
def faulty_options():
    draft = toys.edited(toys.eagle3(), eagle_config=None, rope_theta=None, **{IDS: toys.LAYERS})
    return serving.options(toys.target(), draft)


@pytest.mark.on("0.5.1", "0.5.9", "newest")  # test_verify.py launches on every release
def test_launch_repairs_too(faulty_options):
    with sc.launch(**faulty_options) as server:
        assert serving.accept_length(serving.generate(server, toys.prompts())) > RIGHT


@pytest.mark.on("0.5.4", "0.5.9", "newest")
@pytest.mark.slow
def test_serve_repairs_too(faulty_options, tmp_path):
    port = setup.free_port()
    command = ["-m", "sglang_compat", "serve", *setup.as_flags({**faulty_options, "port": port})]
    with setup.running(command, port, tmp_path / "log"):
        server = sc.connect(f"http://127.0.0.1:{port}")
        assert serving.accept_length(serving.generate(server, toys.prompts())) > RIGHT


@needs_dflash
def test_dflashs_rope_base():
    assert_repaired(toys.dflash(), "DFLASH", stock_is_wrong=not since("0.5.13"))


@needs_dflash
@pytest.mark.slow
def test_dflash_with_a_number_of_steps():
    with pytest.warns(sc.CompatWarning, match="one step"):
        assert accept_length(toys.dflash(), "DFLASH", speculative_num_steps=3) > RIGHT


@needs_dflash
@pytest.mark.slow
def test_torchspecs_dflash():
    draft = renamed(toys.dflash(), fc="context_proj", hidden_norm="context_norm", norm="final_norm")
    section = json.loads(Path(draft, "config.json").read_text())["dflash_config"]
    sizes = {"num_target_layers": len(toys.LAYERS), "target_num_hidden_layers": toys.DEPTH}
    draft = toys.edited(draft, model_type="dflash", dflash_config=None, **section, **sizes)
    assert accept_length(draft, "DFLASH") > RIGHT


@needs_dflash
@pytest.mark.slow
def test_dflashs_sliding_layers():
    assert_served_only_from("0.5.14", toys.dflash(sliding_window=8), "DFLASH")


@needs_dflash
@pytest.mark.slow
def test_dflashs_is_causal():
    assert_served_only_from("0.5.17", toys.dflash(is_causal=True), "DFLASH")
