"""Flags and configs, as SGLang's own command line reads them."""

import importlib

import pytest

import sglang_compat as sc
from tests.real.test_catalogue import real_parser


def parsed(argv):
    """The keywords that SGLang's own command line hands to the constructor."""
    return with_short_names(vars(real_parser().parse_args(argv)))


def with_short_names(namespace):
    long_names = {
        "tp_size": "tensor",
        "dp_size": "data",
        "ep_size": "expert",
        "pp_size": "pipeline",
    }
    for field, word in long_names.items():
        namespace.setdefault(field, namespace.get(f"{word}_parallel_size"))
    return namespace


def config_loader():
    if "--config" not in sc.get_release().table("flags"):
        pytest.skip("this release has no --config")
    for module in ("server_args_config_parser", "utils.server_args_config_parser"):
        if importlib.util.find_spec(f"sglang.srt.{module}"):
            return importlib.import_module(f"sglang.srt.{module}").ConfigArgumentMerger
    raise AssertionError("the config loader has moved")
