"""The shipped table, and the reviewed renames against it."""

import inspect
import itertools
import subprocess
import sys

import pytest

from sglang_compat._releases import catalogue
from sglang_compat._releases.symbols import lookup
from sglang_compat._releases.symbols.lineage import meanings, whereabouts
from sglang_compat._releases.symbols.renames import RENAMES, RETIRED
from sglang_compat._releases.symbols.signatures import Signature
from tests.samples import RELEASES


def find(path, release):
    return lookup.find(f"sglang.{path}", release)


@pytest.mark.parametrize(
    ("path", "release", "place", "kind"),
    [
        ("Engine", "1.0.1", "srt.entrypoints.engine:Engine", "class"),
        ("Engine.score", "1.0.1", "srt.entrypoints.engine_score_mixin:EngineScoreMixin.score", "method"),
        ("srt.utils.kill_process_tree", "0.5.9", "srt.utils.common:kill_process_tree", "function"),
        ("srt.utils.kill_process_tree", "1.0.1", "srt.utils.process:kill_process_tree", "function"),
        ("srt.server_args.ReasoningParser", "1.0.1", "srt.parser.reasoning_parser:ReasoningParser", "class"),
        ("srt.server_args.ServerArgs.override", "0.5.17", "srt.server_args:ServerArgs.override", "method"),
        ("srt.server_args.ServerArgs.tp_size", "1.0.1", "srt.server_args:ServerArgs.tp_size", "field"),
        ("benchmark.serving.run_benchmark", "1.0.1", "benchmark.server_traffic:run_benchmark", "function"),
        ("srt.managers", "0.5.1", "srt.managers", "module"),
        ("srt.utils.torch", "0.5.1", "srt.utils:torch", "external"),
        ("multimodal_gen.envs.anything", "1.0.1", "multimodal_gen:envs.anything", "unknown"),
        ("srt.models.llama.LlamaModel.eval", "0.5.9", "srt.models.llama:LlamaModel.eval", "unknown"),
    ],
)  # fmt: skip
def test_a_path_leads_to_its_definition(path, release, place, kind):
    symbol = find(path, release)
    assert (symbol.place.text, symbol.kind) == (f"sglang.{place}", kind)


@pytest.mark.parametrize(
    ("path", "release"),
    [
        ("srt.server_args.ServerArgs.override", "0.5.14"),
        ("srt.server_args.ServerArgs.override", "1.0.1"),
        ("srt.distributed.get_pp_group", "1.0.1"),  # left out of a computed __all__
        ("srt.utils.common.broadcast_pyobj", "1.0.1"),  # its __getattr__ serves two other names
        ("srt.patch_torch", "0.5.9"),
        ("../releases", "0.5.9"),
    ],
)
def test_what_a_release_lacks(path, release):
    assert find(path, release) is None


def test_a_call_is_judged_by_the_signature_of_the_release():
    def misfits(release):
        signature = find("srt.entrypoints.engine._launch_subprocesses", release).signature
        return signature.misfits(0, ["server_args"])

    assert misfits("0.5.4") == []
    assert misfits("0.5.9")[0].startswith("needs init_tokenizer_manager_func")


@pytest.mark.parametrize(
    "text", ["()", "(a,b=)", "(a,/,b,*,c,d=)", "(a,/,**b)", "(a=,*b,c)", "(*,a=,**c)"]
)
def test_a_call_fits_exactly_where_python_accepts_it(text):
    signature, function = Signature.parse(text), eval(f"lambda {text[1:-1].replace('=', '=0')}: 0")
    assert str(signature) == text
    assert [p.name for p in signature.parameters] == list(inspect.signature(function).parameters)
    for count, size in itertools.product(range(4), range(5)):
        for keywords in itertools.combinations("abcd", size):
            try:
                function(*range(count), **dict.fromkeys(keywords))
                accepted = True
            except TypeError:
                accepted = False
            assert accepted == (signature.misfits(count, keywords) == []), (count, keywords)


def test_nothing_is_missing_from_a_call_that_unpacks():
    assert Signature.parse("(a,b)").misfits(0, ["c"], complete=False) == ["takes no keyword c"]


@pytest.mark.parametrize("paths", RENAMES, ids=lambda paths: paths[0].rpartition(".")[2])
def test_a_rename_joins_two_names_without_a_gap(paths):
    old, new = ([RELEASES.index(v) for v in lookup.releases_with(path)] for path in paths)
    assert old[0] <= new[0] <= old[-1] + 1 <= new[-1]
    before, after = (
        lookup.find(paths[0], RELEASES[old[-1]]),
        lookup.find(paths[1], RELEASES[old[-1] + 1]),
    )
    assert (before.kind == "class") == (after.kind == "class")
    required = [
        {p.name for p in side.signature.parameters if p.required} for side in (before, after)
    ]
    assert len(required[0] - required[1]) <= 1
    for path in paths:
        assert whereabouts(meanings(path)).keys() >= {RELEASES[index] for index in old + new}


def test_a_retired_name_is_still_defined_and_its_replacement_imports():
    for path, retirement in RETIRED.items():
        _, module, _, name = retirement.replacement.split()
        for release in RELEASES[RELEASES.index(retirement.since) :]:
            assert lookup.find(path, release).place.path == path
            assert lookup.find_in(module, name, release).kind == "function"


@pytest.mark.parametrize(
    ("path", "releases"),
    [
        ("patch_torch.monkey_patch_torch_reductions", "0.5.1 and later"),
        ("patch_torch", "0.5.1 and later"),
        ("model_executor.model_runner.FlattenedTensorBucket", "0.5.1 and later"),
        ("model_executor.model_runner.LocalSerializedTensor", "0.5.1 and later"),
        # Other modules have functions of these names.
        ("entrypoints.openai.encoding_dsv4.encode_messages", "0.5.12 to 0.5.22"),
    ],
)
def test_the_releases_that_an_object_is_followed_to(path, releases):
    assert catalogue.spans(whereabouts(meanings(f"sglang.srt.{path}"))) == releases


def test_translating_reads_no_shard_and_a_look_up_reads_few():
    program = (
        "import sys, sglang_compat as sc\n"
        "sc.translate({'tp_size': 2}, release='1.0.1')\n"
        "assert not [name for name in sys.modules if 'symbols' in name]\n"
        "from sglang_compat._releases.symbols import lookup, shards\n"
        "assert lookup.find_in('sglang.srt.server_args', 'PortArgs', '1.0.1')\n"
        "print(shards._shard.cache_info().currsize)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1\n"


def test_the_diffusion_package_is_unknown_and_never_missing():
    module = "sglang.multimodal_gen.runtime.server_args"
    assert lookup.find_in(module, "ServerArgs", "1.0.1").kind == "unknown"
    assert lookup.find_in(module, "ServerArgs", "0.5.1") is None  # it has no such package
