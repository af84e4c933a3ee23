"""How the builders treat `os.environ`. The matrix repeats the essentials on real releases."""

import importlib
import os
import sys
import warnings

import pytest

import sglang_compat as sc
from tests.builds import server_args_source

OLD_CHECK, CHECK = (
    "SGL_DISABLE_TP_MEMORY_INBALANCE_CHECK",
    "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK",
)


@pytest.fixture
def on(install):
    return lambda version: install(version, server_args_source(version))


def ours():
    return {k: v for k, v in os.environ.items() if k.startswith("SGL") and "COMPAT" not in k}


def test_apply_env_rewrites_variables_without_importing_sglang(on):
    on("0.5.9")
    os.environ.update({"SGL_DG_CACHE_DIR": "a", OLD_CHECK: "1"})
    assert sc.apply_env(written_for="0.5.4").kwargs == {}
    assert ours() == {"SGLANG_DG_CACHE_DIR": "a", CHECK: "0"}
    assert sc.apply_env().changes == ()
    assert "sglang" not in sys.modules


def test_a_refused_translation_changes_nothing(on):
    on("0.5.9")
    os.environ["SGL_DG_CACHE_DIR"] = "a"
    for options in ({"model_path": "m", "tp_sise": 2}, {}):
        with pytest.raises(sc.CompatError):
            sc.server_args(**options)
    assert ours() == {"SGL_DG_CACHE_DIR": "a"}
    assert "sglang" not in sys.modules


def test_a_variable_that_became_an_option_waits_for_a_builder_and_then_serves_all(on):
    on("0.5.18")
    os.environ["SGLANG_CUTLASS_MOE"] = "1"
    with pytest.warns(sc.CompatWarning, match="moe_runner_backend"):
        sc.apply_env()
    assert ours() == {"SGLANG_CUTLASS_MOE": "1"}
    for _ in range(2):
        assert sc.server_args(model_path="m").moe_runner_backend == "cutlass"
        assert ours() == {"SGLANG_CUTLASS_MOE": "1"}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        sc.apply_env()
    del os.environ["SGLANG_CUTLASS_MOE"]
    assert sc.server_args(model_path="m").moe_runner_backend == "auto"


def test_a_kept_default_of_a_variable_does_not_leak_into_the_next_builder(on):
    on("0.5.22")
    sc.server_args(model_path="m", written_for="0.5.23")
    assert ours()["SGLANG_MINIMAX_M3_INDEX_TOPK_FREQ"] == "1"
    sc.server_args(model_path="m")
    assert ours() == {}


def test_a_dropped_duplicate_does_not_haunt_later_builders(on):
    on("0.5.9")
    os.environ.update(SGL_DG_CACHE_DIR="a", SGLANG_DG_CACHE_DIR="a")
    sc.server_args(model_path="m")
    os.environ["SGLANG_DG_CACHE_DIR"] = "b"
    sc.server_args(model_path="m")
    assert ours() == {"SGLANG_DG_CACHE_DIR": "b"}


def test_an_option_that_became_a_variable_does_not_leak_into_the_next_builder(on):
    on("0.5.9")
    for options, expected in (
        ({"enable_beta_spec": True}, "1"),
        ({"enable_beta_spec": False}, "0"),
        ({}, None),
    ):
        sc.server_args(model_path="m", **options)
        assert os.environ.get("SGLANG_ENABLE_SPEC_V2") == expected


def test_after_the_import_sglangs_copies_are_not_input_and_a_late_variable_warns(on):
    on("0.5.9")
    importlib.import_module("sglang.srt.server_args")
    os.environ.update({OLD_CHECK: "1", CHECK: "1"})  # what that release makes of the old name
    sc.apply_env()
    assert ours() == {CHECK: "0"}
    os.environ["SGL_DG_CACHE_DIR"] = "a"
    with pytest.warns(sc.CompatWarning, match="SGLANG_DG_CACHE_DIR when it is imported"):
        sc.apply_env()


def test_an_engine_takes_server_args_or_options(on):
    on("0.5.9")
    with pytest.raises(sc.ConflictError, match="ignores tp_size"):
        sc.engine(server_args=object(), tp_size=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "medusa"}, "Choose from eagle3"),
        ({"method": "dspark"}, "Give layers"),
        ({"method": "dflash"}, "layers or num_draft_layers"),
        ({"method": "dflash", "layers": [1], "num_draft_layers": 2}, "conflict"),
        ({"num_draft_layers": 2}, "is for method='dflash'"),
        *(
            ({"layers": bad}, "distinct whole numbers")
            for bad in ([], [1, 1], [1.0], "12", 3, [True])
        ),
    ],
)
def test_load_target_checks_its_layers_before_it_needs_sglang(arguments, message):
    with pytest.raises(sc.CompatError, match=message):
        sc.load_target("a/b", **arguments)


def test_load_target_refuses_a_release_before_its_first(on):
    on("0.5.3")
    with pytest.raises(sc.UnsupportedError, match=r"0\.5\.4 and later"):
        sc.load_target("a/b")
