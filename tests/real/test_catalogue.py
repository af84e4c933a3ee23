"""The catalogue and the readers, against the real class and the real parser."""

import argparse
import dataclasses
import functools
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import msgspec
from sglang.srt.server_args import ServerArgs

import sglang_compat as sc
from sglang_compat._releases import catalogue
from sglang_compat._releases.inspection import live

VERSION = metadata.version("sglang")


@functools.cache
def real_parser():
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    ServerArgs.add_cli_args(parser)
    return parser


def test_this_is_the_intended_release_and_the_built_wheel():
    assert os.environ["EXPECTED_SGLANG"].removeprefix("sglang-") == VERSION
    assert str(sc.get_release().version) == VERSION
    assert "site-packages" in Path(sc.__file__).parts


def test_fields_and_defaults():
    is_dataclass = dataclasses.is_dataclass(ServerArgs)
    fields = dataclasses.fields(ServerArgs) if is_dataclass else msgspec.structs.fields(ServerArgs)
    real = {
        f.name: f.default_factory() if callable(f.default_factory) else f.default for f in fields
    }
    catalogued = sc.get_release(VERSION).fields
    assert catalogued.keys() == real.keys()
    unfixed = {name for name, field in catalogued.items() if field.default is ...}
    assert unfixed <= {"model_path", "pre_warm_nccl"}
    assert {n: f.default for n, f in catalogued.items() if n not in unfixed}.items() <= real.items()


def test_flags_and_choices():
    actions = real_parser()._actions
    release = sc.get_release(VERSION)
    assert release.table("flags").keys() == {f for action in actions for f in action.option_strings}
    for field, flags in release.flags_of.items():
        (action,) = (action for action in actions if flags[0] in action.option_strings)
        if "Deprecated" not in type(action).__name__:
            assert release.choices.get(field, set()) == set(map(str, action.choices or ())), field


def test_which_flags_take_no_value():
    flags = sc.get_release(VERSION).table("flags")
    switches = {f for a in real_parser()._actions if a.nargs == 0 for f in a.option_strings}
    assert {flag for flag, record in flags.items() if record.get("nargs") == 0} == switches


def test_the_live_reader_agrees_with_the_source_reader():
    tables = live.read_class(ServerArgs)
    assert tables["flags"] == catalogue.snapshot("flags", VERSION)
    assert tables["choices"] == catalogue.snapshot("choices", VERSION)


def test_inspection_imports_nothing_and_changes_no_variable():
    program = (
        "import os, sys, sglang_compat as sc\n"
        "before, release = dict(os.environ), sc.get_release()\n"
        "assert release.fields == sc.get_release(release.version).fields\n"
        "assert dict(os.environ) == before and not {'sglang', 'torch'} & set(sys.modules)\n"
        "print(release.version)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == VERSION
