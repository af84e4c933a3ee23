"""The symbol table against the live modules, and `symbol` on a published release."""

import importlib
import inspect
import sys
from importlib import metadata

import pytest

import sglang_compat as sc
from sglang_compat._releases.symbols import lookup, shards
from sglang_compat._releases.symbols.lineage import meanings, whereabouts
from sglang_compat._releases.symbols.renames import RENAMES
from sglang_compat._runtime.symbols import symbol

VERSION = metadata.version("sglang")
SAMPLE = [
    "sglang",
    "sglang.srt.distributed",
    "sglang.srt.distributed.parallel_state",
    "sglang.srt.entrypoints.engine",
    "sglang.srt.managers.io_struct",
    "sglang.srt.managers.schedule_batch",
    "sglang.srt.sampling.sampling_params",
    "sglang.srt.server_args",
    "sglang.srt.utils",
]
KINDS = {
    inspect.Parameter.POSITIONAL_ONLY: "positional",
    inspect.Parameter.POSITIONAL_OR_KEYWORD: "either",
    inspect.Parameter.VAR_POSITIONAL: "*",
    inspect.Parameter.KEYWORD_ONLY: "keyword",
    inspect.Parameter.VAR_KEYWORD: "**",
}


def parameters(function):
    return [
        (p.name, KINDS[p.kind], p.default is p.empty and "*" not in KINDS[p.kind])
        for p in inspect.signature(function).parameters.values()
    ]


def catalogued_names(module):
    """Those of every release, so that what this one lacks is tested too."""
    names = {name for name in shards.names_ever_in(module.__name__) if "." not in name}
    return sorted(name for name in names | vars(module).keys() if not name.startswith("__"))


def wrong_names(module):
    for name in catalogued_names(module):
        found = lookup.find_in(module.__name__, name, VERSION)
        if found is None:
            if hasattr(module, name):
                yield f"{name} is not in the table"
        elif found.kind not in ("unknown", "module") and not found.conditional:
            home = sys.modules.get(found.place.module)
            if not hasattr(module, name):
                yield f"{name} is not in the module"
            elif name in vars(module) and home and found.kind in ("class", "function"):
                value, defined = vars(module)[name], getattr(home, found.place.name)
                if type(value).__name__ != "LazyImport" and inspect.unwrap(
                    value
                ) is not inspect.unwrap(defined):
                    yield f"{name} is not {found.place.path}"


def callables(module):
    """Each function and class that the module defines, and each public member of those classes."""
    for name, value in list(vars(module).items()):
        found = lookup.find_in(module.__name__, name, VERSION)
        if found and found.place == (module.__name__, name) and not found.conditional:
            yield name, found, value
            for member in dir(value) if found.kind == "class" else ():
                if not member.startswith("_"):
                    path = f"{module.__name__}.{name}.{member}"
                    yield (
                        f"{name}.{member}",
                        lookup.find(path, VERSION),
                        getattr(value, member, None),
                    )


def wrong_signatures(module):
    for name, found, value in callables(module):
        if found is None:
            yield f"{name} is not in the table"
        elif found.signature and list(found.signature.parameters) != parameters(value):
            yield f"{name}{found.signature} is {parameters(value)}"


@pytest.mark.parametrize("name", SAMPLE)
def test_the_table_agrees_with_the_live_module(name):
    module = importlib.import_module(name)
    assert [*wrong_names(module), *wrong_signatures(module)] == []


@pytest.mark.parametrize("path", ["sglang.Engine", "sglang.srt.server_args.ServerArgs"])
def test_most_public_methods_have_a_signature(path):
    methods = [name for name, _ in inspect.getmembers(symbol(path), inspect.isroutine)]
    found = [lookup.find(f"{path}.{name}", VERSION) for name in methods if name[0] != "_"]
    assert sum(method.signature is not None for method in found) > 0.8 * len(found) > 2


@pytest.mark.parametrize(
    "paths",
    [
        ("patch_torch.monkey_patch_torch_reductions", "utils.patch_torch.monkey_patch_torch_reductions"),
        ("patch_torch", "utils.patch_torch"),
        ("model_executor.model_runner.FlattenedTensorBucket", "weight_sync.tensor_bucket.FlattenedTensorBucket"),
        ("model_executor.model_runner.LocalSerializedTensor", "weight_sync.utils.LocalSerializedTensor"),
        ("utils.MultiprocessingSerializer.serialize", "utils.serialization.MultiprocessingSerializer.serialize"),
        ("distributed.get_pp_group", "distributed.parallel_state.get_pp_group"),
        ("entrypoints.http_server._launch_subprocesses", "entrypoints.engine.Engine._launch_subprocesses"),
    ],
    ids=lambda paths: paths[0],
)  # fmt: skip
def test_old_and_new_paths_give_one_object(paths):
    old, new = (symbol(f"sglang.srt.{path}") for path in paths)
    assert old == new
    assert old.__name__.rpartition(".")[2] == paths[0].rpartition(".")[2]


@pytest.mark.parametrize("paths", RENAMES, ids=lambda paths: paths[0].rpartition(".")[2])
def test_a_rename_gives_the_name_that_the_release_has(paths):
    present = [path for path in paths if lookup.is_known(lookup.find(path, VERSION))]
    if not present and VERSION in whereabouts(meanings(paths[1])):  # it moved after the rename
        assert symbol(paths[0]).__name__ == paths[1].rpartition(".")[2]
    elif not present:
        with pytest.raises(sc.UnsupportedError, match=paths[0].rpartition(".")[2]):
            symbol(paths[0])
    elif len(present) == 1:
        assert {symbol(path).__name__ for path in paths} == {present[0].rpartition(".")[2]}
    else:
        assert f"return {symbol(paths[1]).__name__}()" in inspect.getsource(symbol(paths[0]))


def test_a_lazy_export_is_the_class_itself():
    from sglang.srt.entrypoints.engine import Engine

    assert symbol("sglang.Engine") is Engine
    assert symbol("sglang.Engine.generate") is Engine.generate


def test_a_method_that_the_release_lacks():
    from sglang.srt.server_args import ServerArgs

    path = "sglang.srt.server_args.ServerArgs.override"
    if hasattr(ServerArgs, "override"):
        assert symbol(path) is ServerArgs.override
    else:
        with pytest.raises(sc.UnsupportedError, match=r"0\.5\.17"):
            symbol(path)
