"""What the rules write, given to the real constructor and the real parser."""

import inspect

import pytest
from sglang.srt import server_args as real

import sglang_compat as sc
from tests.real.parsing import config_loader, parsed
from tests.real.test_catalogue import real_parser
from tests.translated import refusal_by_sglang, refused_rewrites, translations


@pytest.mark.runs
def test_the_real_constructor_takes_every_output():
    results = list(translations("dummy"))
    assert len(results) > 300
    signature = inspect.signature(real.ServerArgs)
    for result in results:
        signature.bind(**result.kwargs)
    # With the model "dummy", SGLang runs only its first checks. tests/probed runs all of them.
    if sc.get_release().since("0.5.4"):
        assert refused_rewrites(results) == {}


def test_the_check_of_outputs_sees_what_sglang_refuses_only_while_resolving():
    if not hasattr(real.ServerArgs, "resolve_once"):
        pytest.skip("this release resolves in its constructor")
    options = {"model_path": "dummy", "return_hidden_states_mode": "no such mode"}
    real.ServerArgs(**options)
    assert "return_hidden_states_mode" in refusal_by_sglang(options, {})


def test_the_real_parser_reads_every_output_back():
    release, count = sc.get_release(), 0
    for result in translations("dummy"):
        try:
            argv = result.argv
        except sc.UnsupportedError:
            continue
        namespace, count = parsed(argv), count + 1
        for name in result.kwargs.keys() & release.flags_of.keys():
            assert namespace[name] == result.kwargs[name], argv
    assert count > 300


def test_the_keys_that_we_write_in_configs_are_those_that_the_loader_takes():
    release, loader = sc.get_release(), config_loader()
    if not release.since("0.5.8"):
        pytest.skip("this loader takes every flag")
    loader, flags = loader(real_parser()), release.table("flags")

    def taken(flag):
        key = flag[2:].replace("-", "_")
        is_switch = flags[flag].get("nargs") == 0
        return key not in loader.unsupported_actions and (
            key in loader.store_true_actions or not is_switch
        )

    real_keys = {flag for names in release.flags_of.values() for flag in names if taken(flag)}
    assert {
        flag for names in release.in_config_file.flags_of.values() for flag in names
    } == real_keys
