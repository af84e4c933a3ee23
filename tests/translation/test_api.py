import os
import pickle
import re
import subprocess
import sys
import warnings
from pathlib import Path
from types import MappingProxyType

import pytest
from omegaconf import OmegaConf

import sglang_compat as sc
from tests.samples import RELEASES, SPECFORGE


def test_specforge_options_work_on_every_release():
    for release in RELEASES:
        result = sc.translate(SPECFORGE, release=release, written_for="0.5.9")
        assert result.kwargs.keys() <= sc.get_release(release).fields.keys()
        assert all(change.exact for change in result.changes)


def test_change_records():
    kwargs = {"cuda_graph_max_bs": 8, "show_time_cost": True, "hicache_ratio": 3.0}
    changes = sc.translate(kwargs, release="1.0.1", written_for="0.5.9").changes
    assert [change[:4] for change in changes[:3]] == [
        ({}, {"disable_prefill_cuda_graph": True}, "pinned", True),
        ({"cuda_graph_max_bs": 8}, {"cuda_graph_max_bs_decode": 8}, "rewritten", True),
        ({"show_time_cost": True}, {}, "dropped", True),
    ]
    defaults = [(c.old, c.new) for c in changes[3:] if c.kind == "default_changed"]
    assert ({"hicache_mem_layout": "layer_first"}, {"hicache_mem_layout": "page_first"}) in defaults
    assert not any("hicache_ratio" in old for old, _ in defaults)


def test_one_error_carries_every_problem_and_pickles():
    kwargs = {
        "tp_sise": 2,
        "torchao_config": "int8wo",
        "port": "80",
        "dp_size": 2,
        "attn_dp_size": 4,
    }
    with pytest.raises(sc.CompatError) as caught:
        sc.translate(kwargs, release="1.0.1")
    error = caught.value
    assert type(error) is sc.CompatError
    assert isinstance(error, ValueError)
    assert {(problem.kind, problem.names) for problem in error.problems} == {
        ("unknown", ("tp_sise",)),
        ("unsupported", ("torchao_config",)),
        ("invalid", ("port",)),
        ("conflict", ("attn_dp_size", "dp_size")),
    }
    assert "Did you mean tp_size?" in str(error)
    assert "It works on 0.5.1 to 0.5.17." in str(error)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), copy.problems, str(copy)) == (type(error), error.problems, str(error))


@pytest.mark.parametrize("name", ["tensor_parallel_size", "tp-size", "--tp-size", "tp", "TP_SIZE"])
def test_other_ways_to_write_a_name_get_a_suggestion(name):
    with pytest.raises(sc.UnknownOptionError, match=r"Did you mean tp_size\?"):
        sc.translate({name: 2}, release="0.5.9")


@pytest.mark.parametrize(
    ("flag", "suggestion"),
    [
        ("--tp-sise", "--tp-size"),
        ("--tp-szie", "--tp-size"),
        ("--prot", "--port"),
        ("--enable-dp-atention", "--enable-dp-attention"),
        ("--mem-fracton-statc", "--mem-fraction-static"),
        ("--mem-fractn-statc", None),
        ("--pork2", None),
        ("--enable-spec-capture", None),
        ("--enable-foo", None),
        ("--spec-capture-aux-layer-ids", None),
    ],
)
def test_only_a_likely_typo_gets_a_suggestion(flag, suggestion):
    with pytest.raises(sc.UnknownOptionError) as caught:
        sc.translate(argv=[flag], release="1.0.1")
    suggested = re.findall(r"Did you mean (\S+)\?", str(caught.value))
    assert suggested == ([suggestion] if suggestion else [])


@pytest.mark.parametrize(
    "kwargs",
    [
        {"disable_cuda_graph": "false"},
        {"dp_size": "4"},
        {"tp_size": 2.0},
        {"tp_size": True},
        {"cuda_graph_bs": ["1"]},
        {"attention_backend": []},
    ],
)
def test_a_wrong_type_names_the_option(kwargs):
    with pytest.raises(sc.CompatError, match=f"{next(iter(kwargs))} is not valid: expected"):
        sc.translate(kwargs, release="1.0.1", strict=False)


@pytest.mark.parametrize(
    ("kwargs", "expected"),
    [
        ({"trust_remote_code": 2}, "True or False, got int"),
        ({"mem_fraction_static": "half"}, "a number, got str"),
        ({"host": 1}, "a string, got int"),
        ({"cuda_graph_bs": 1}, "a list of whole numbers, got int"),
        ({"lora_target_modules": 1}, "a list, got int"),
    ],
)
def test_a_wrong_type_says_what_was_expected(kwargs, expected):
    with pytest.raises(sc.CompatError, match=expected):
        sc.translate(kwargs, release="1.0.1")


def test_values_that_only_need_copying_are_not_changes():
    kwargs = {"trust_remote_code": 1, "mem_fraction_static": 1, "cuda_graph_bs_decode": [1]}
    result = sc.translate(kwargs, release="1.0.1")
    assert (result.kwargs, result.changes) == (kwargs, ())


def test_a_change_leaves_out_the_inputs_that_stayed():
    given = {"enable_ep_moe": False, "ep_size": int("1000")}
    (change,) = sc.translate(given, release="1.0.1").changes
    assert (change.old, change.new) == ({"enable_ep_moe": False}, {})
    given = {"enable_dp_attention": False, "dp_size": 2, "attn_dp_size": 1}
    (change,) = sc.translate(given, release="0.5.9").changes
    assert (change.old, change.new) == ({"attn_dp_size": 1}, {})


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ({"kwargs": {}, "argv": []}, "argv"),
        ({"argv": "--tp 2"}, "argv"),
        ({"argv": [None]}, "argv"),
        ({"kwargs": []}, "kwargs"),
        ({"kwargs": {1: 2}}, "kwargs"),
        ({"env": []}, "env"),
        ({"env": {"SGLANG_LOG_GC": 1}}, "SGLANG_LOG_GC"),
        ({"written_for": "old"}, "written_for"),
        ({"passthrough": 1}, "passthrough"),
    ],
)
def test_a_bad_argument_is_named(arguments, name):
    with pytest.raises(sc.CompatError) as caught:
        sc.translate(**arguments, release="0.5.9")
    assert [problem[:2] for problem in caught.value.problems] == [("invalid", (name,))]


def test_not_strict_drops_with_a_warning_but_conflicts_still_raise():
    with pytest.warns(sc.CompatWarning) as caught:
        result = sc.translate(
            {"port": 1, "nope": 2, "torchao_config": "x"}, release="1.0.1", strict=False
        )
    assert (result.kwargs, len(caught)) == ({"port": 1}, 2)
    assert [(*c.old, c.kind, c.exact) for c in result.changes] == [
        ("nope", "dropped", False),
        ("torchao_config", "dropped", False),
    ]
    with pytest.raises(sc.ConflictError):
        sc.translate({"dp_size": 2, "attn_dp_size": 4, "nope": 1}, release="1.0.1", strict=False)


def test_an_inexact_translation_warns_once_at_the_callers_line():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for on in (False, True, True):
            sc.translate({"enable_piecewise_cuda_graph": on}, release="0.5.10", written_for="0.5.9")
    assert [(w.category, w.filename) for w in caught] == [(sc.CompatWarning, __file__)]


@pytest.mark.parametrize(
    "how",
    [
        {"kwargs": {"pdlb_url": "http://user:hunter2@host/x"}},
        {"kwargs": {"oltp_traces_endpoint": "https://:hunter2@x@host"}},
        {"kwargs": {"lora_paths": ["s3://user:hunter2@host"]}},
        {"kwargs": {"model_path": "https://host/model?signature=hunter2"}},
        {"argv": ["--api-key", "-hunter2"]},
        {"argv": ["--admin-api-key", "--hunter2=", "--tp", "2"]},
    ],
)
def test_passwords_in_urls_and_keys_with_a_dash_never_show(how):
    try:
        shown = repr(sc.translate(**how, release="1.0.1"))
    except sc.CompatError as error:
        shown = repr(error)
    assert "hunter2" not in shown


def test_a_setting_that_counts_tokens_is_no_secret():
    (change,) = sc.translate(env={"SGL_USE_AITER_FP8_PER_TOKEN": "1"}, release="1.0.1").changes
    assert "='1'" in str(change)


def test_secrets_never_show():
    secrets = {
        "api_key": "hunter2",
        "admin_api_key": "hunter2",
        "watermark_key": "hunter2",
        "api_kye": "hunter2",
    }
    secrets["hicache_storage_backend_extra_config"] = {"password": "hunter2"}
    kwargs, env = (
        {**secrets, "patch": "hunter2", "max_total_tokens": 4242},
        {"HF_TOKEN": "hunter2", "A": "hunter2"},
    )
    with pytest.raises(sc.CompatError) as caught:
        sc.translate(kwargs, env=env, release="0.5.4", passthrough=["patch"])
    with pytest.warns(sc.CompatWarning) as warned:
        result = sc.translate(kwargs, env=env, release="0.5.4", passthrough=["patch"], strict=False)
    flags = sc.translate(
        argv=["--api-key", "hunter2", "--api-key=hunter2b", "--api-kye=hunter2"],
        release="0.5.4",
        strict=False,
    )
    shown = [
        str(caught.value),
        repr(caught.value),
        repr(result),
        repr(flags),
        *(str(w.message) for w in warned),
    ]
    assert "hunter2" not in "".join(shown)
    assert "4242" in repr(result)
    assert (result.kwargs["api_key"], result.kwargs["patch"], result.env) == (
        "hunter2",
        "hunter2",
        env,
    )


def test_any_mapping_is_accepted_and_never_shared_with_the_result():
    plain = {"cuda_graph_bs": [1, 2], "cuda_graph_config": {"prefill": {"bs": [8]}}}
    for mapping in (plain, MappingProxyType(plain), OmegaConf.create(plain)):
        kwargs = sc.translate(mapping, release="1.0.1").kwargs
        assert type(kwargs["cuda_graph_bs_decode"]) is list
        kwargs["cuda_graph_bs_decode"].clear()
        kwargs["cuda_graph_config"]["prefill"]["bs"].clear()
        assert mapping == {"cuda_graph_bs": [1, 2], "cuda_graph_config": {"prefill": {"bs": [8]}}}
    with pytest.raises(sc.CompatError, match="tp_size has no usable value"):
        sc.translate(OmegaConf.create({"tp_size": "???"}), release="1.0.1")
    assert sc.translate({"model_path": Path("a/b")}, release="1.0.1").kwargs == {
        "model_path": "a/b"
    }


def test_os_environ_is_neither_read_nor_written():
    os.environ["SGL_DG_CACHE_DIR"] = "a"
    assert sc.translate({}, release="1.0.1").env == {}
    assert sc.translate(env=os.environ, release="1.0.1").unset == ("SGL_DG_CACHE_DIR",)
    assert "SGLANG_DG_CACHE_DIR" not in os.environ


def test_threads_get_the_same_results_from_cold_caches():
    program = (
        "import sys, sglang_compat as sc\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        "from tests.samples import RELEASES, SPECFORGE\n"
        "sys.setswitchinterval(1e-5)\n"
        "def work(release):\n"
        "    result = sc.translate(SPECFORGE, release=release, written_for='0.5.9')\n"
        "    return result, result.argv\n"
        "jobs = sorted(RELEASES * 4)\n"
        "print(list(ThreadPoolExecutor(8).map(work, jobs)) == list(map(work, jobs)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True\n"


def test_importing_loads_nothing_heavy():
    program = (
        "import sys, sglang_compat as sc\n"
        "sc.translate({'dtype': 'bf16'}, release='0.5.9'), sc.load_target, sc.engine\n"
        "print({'sglang', 'torch', 'numpy', 'yaml', 'importlib.metadata'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
