"""`symbol` on builds that the catalogue does not know. `tests/real` has the published ones."""

import pytest

import sglang_compat as sc
from sglang_compat._runtime import symbols
from sglang_compat._runtime.symbols import home_of, imported, optional, sglang, symbol
from tests.builds import server_args_source

OLD = "sglang.srt.patch_torch.monkey_patch_torch_reductions"
PATCH = "def monkey_patch_torch_reductions(): return 'patched'"


@pytest.fixture
def build(install, tmp_path):
    def build(like, files, version="0.0.0.dev0"):
        install(version, server_args_source(like))
        for name, source in files.items():
            path = tmp_path / "sglang" / "srt" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source)

    return build


@pytest.mark.parametrize("like", ["0.5.1", "1.0.1"])
@pytest.mark.parametrize("home", ["patch_torch", "utils/patch_torch"])
@pytest.mark.parametrize("path", [OLD, OLD.replace("srt.", "srt.utils.")])
def test_a_nightly_may_be_on_either_side_of_a_move(build, like, home, path):
    build(like, {f"{home}.py": PATCH})
    assert symbol(path)() == "patched"
    assert symbol(path.rpartition(".")[0]).__name__ == f"sglang.srt.{home.replace('/', '.')}"


def test_a_name_that_only_a_fork_has(build):
    build("1.0.1", {"fork.py": "class Own:\n def run(self): return 1"}, version="9.0")
    assert symbol("sglang.srt.fork.Own.run")(None) == 1
    with pytest.raises(sc.UnsupportedError, match="No release that"):
        symbol("sglang.srt.fork.Other")


def test_a_namesake_is_not_taken(build):
    files = {"other.py": PATCH, "patch_torch.py": "from .other import *"}
    build("1.0.1", files)
    with pytest.raises(sc.UnsupportedError, match="This build has no"):
        symbol(OLD.replace("srt.", "srt.utils."))


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("import missing_kernels", ModuleNotFoundError),
        ("import sglang.srt.utils.patch", ModuleNotFoundError),
        ("from sglang import missing", ImportError),
        ("import os\nos.missing", AttributeError),
        ("import os\ndef __getattr__(name): os.missing", AttributeError),
        ("raise OSError('no libcuda')", OSError),
    ],
)
def test_a_broken_import_raises_its_own_error(build, source, error):
    build("1.0.1", {"utils/patch_torch.py": source})
    with pytest.raises(error):
        symbol(OLD)


def test_what_the_release_lacks_is_refused_with_those_that_have_it(build):
    build("0.5.14", {})
    with pytest.raises(sc.UnsupportedError, match=r"0\.5\.14 has no .*It is in 0\.5\.16 and later"):
        symbol("sglang.srt.configs.inkling")


def test_a_name_that_only_raises_is_refused(build):
    build("1.0.1", {})
    with pytest.raises(sc.UnsupportedError, match=r"always raises.*get_server_args"):
        symbol("sglang.srt.server_args.get_global_server_args")


@pytest.mark.parametrize("path", ["", "os.system", "sglang.", "sglang.srt:x", "sglang/../x", None])
def test_a_path_outside_sglang_is_invalid(path):
    with pytest.raises(sc.CompatError, match="starts with sglang"):
        symbol(path)


def test_without_sglang():
    with pytest.raises(sc.NotInstalledError):
        symbol(OLD)


@pytest.mark.parametrize("like", ["0.5.1", "1.0.1"])
@pytest.mark.parametrize("home", ["patch_torch", "utils/patch_torch"])
def test_the_library_finds_a_moved_name_on_either_side_of_the_move(build, like, home):
    build(like, {f"{home}.py": PATCH})
    assert sglang("utils.patch_torch.monkey_patch_torch_reductions")() == "patched"
    assert optional("patch_torch.monkey_patch_torch_reductions")() == "patched"


def test_the_library_reads_no_table_for_a_path_that_is_there(build, monkeypatch):
    build("1.0.1", {"fork.py": "unset = None"})
    monkeypatch.delattr(symbols, "meanings")
    assert sglang("fork.unset") is None


def test_what_the_library_needs_and_a_build_lacks_is_named(build):
    build("1.0.1", {})
    assert optional("runtime_context.reset_context") is None
    with pytest.raises(sc.UnsupportedError, match=r"runtime_context\.reset_context.*Upgrade"):
        sglang("runtime_context.reset_context")


def test_a_broken_import_is_not_taken_for_a_missing_name(build):
    build("1.0.1", {"runtime_context.py": "import missing_kernels"})
    with pytest.raises(ModuleNotFoundError, match="missing_kernels"):
        optional("runtime_context.reset_context")


@pytest.mark.parametrize("name", ["_apply_token_constraints", "profile_max_num_token", "other"])
def test_a_private_method_is_followed_to_the_class_that_has_it(build, name):
    build("0.5.14", {"model_executor/model_runner.py": f"class ModelRunner:\n def {name}(): ..."})
    newest = "mem_cache.kv_cache_configurator.KVCacheConfigurator._apply_token_constraints"
    if name == "other":
        with pytest.raises(sc.UnsupportedError, match="_apply_token_constraints"):
            home_of(newest)
    else:
        assert home_of(newest) == (sglang("model_executor.model_runner.ModelRunner"), name)


def test_a_moved_module_is_looked_at_only_once_it_is_imported(build):
    build("0.5.1", {"patch_torch.py": PATCH})
    assert imported("utils.patch_torch") is None
    module = sglang("patch_torch")
    assert imported("utils.patch_torch") is module
