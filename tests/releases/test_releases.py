import importlib
import pickle
import sys
import warnings

import pytest
from packaging.version import Version

import sglang_compat as sc
from tests.builds import server_args_source


@pytest.mark.parametrize(
    ("given", "version"),
    [
        ("0.5.10rc0", "0.5.10"),
        ("v0.5.9", "0.5.9"),
        ("0.5.4.post1.dev3+g1", "0.5.4.post1"),
        (Version("1.0.1"), "1.0.1"),
    ],
)
def test_versions_are_normalised(given, version):
    assert sc.get_release(given).version == Version(version)
    assert sc.get_release(given).fields == sc.get_release(version).fields


def test_fields():
    release = sc.get_release("0.5.9")
    assert "enable_piecewise_cuda_graph" in release
    assert "enable_piecewise_cuda_graph" not in sc.get_release("0.5.10")
    assert (len(release.fields), release.fields["tp_size"].default) == (328, 1)
    assert pickle.loads(pickle.dumps(release)).fields == release.fields


def test_too_old_is_refused_and_too_new_warns_once():
    with pytest.raises(sc.UnsupportedError, match=r"older than 0\.5\.1"):
        sc.get_release("0.4.10")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [sc.translate({"max_loaded_loras": 2}, release="9.0").kwargs for _ in range(2)]
    assert results == [{"max_host_loras": 2}] * 2
    assert ["is newer than" in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize(("typo", "words"), [("0.59", "not a published"), ("5.9", "is newer than")])
def test_a_mistyped_written_for_warns(typo, words):
    with pytest.warns(sc.CompatWarning, match=f"{typo} .*{words}"):
        sc.translate({}, release="1.0.1", written_for=typo)


@pytest.mark.parametrize("version", ["1", "1.0", "1.0.0", "1.0.0rc1"])
def test_a_version_before_the_first_of_its_series_gets_the_rules_of_that_series(version):
    with pytest.warns(sc.CompatWarning, match=r"not a published release, so the rules for 1\.0\.1"):
        assert sc.get_release(version).fields == sc.get_release("1.0.1").fields
    assert sc.translate({}, release="1.0.1", written_for=version).changes == ()
    assert sc.get_release("0.5.24").fields == sc.get_release("0.5.23").fields


def test_written_for_may_be_older_than_the_catalogue():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert sc.translate({}, release="0.5.1", written_for="0.4.10").kwargs == {}


def test_without_sglang_the_error_gives_the_remedy(tmp_path, monkeypatch):
    (tmp_path / "sglang").mkdir()  # as a clone beside the script would be
    monkeypatch.syspath_prepend(tmp_path)
    calls = (sc.get_release, sc.apply_env, sc.server_args, sc.engine, lambda: sc.load_target("a/b"))
    for call in (*calls, lambda: sc.adapt_sglang_server_args_kwargs({})):
        with pytest.raises(sc.NotInstalledError, match=r"pip install sglang.*release="):
            call()


@pytest.mark.parametrize(
    "reported", ["0.5.14", "0.0.0.dev0", "0.1.dev1+g0", "0.5.9", "7.0", "main"]
)
def test_fields_outrank_the_version(install, reported):
    install(reported, server_args_source("0.5.14", add=["enable_spec_capture"]))
    kwargs = {"enable_piecewise_cuda_graph": False, "enable_spec_capture": True}
    result = sc.translate(kwargs)
    assert sc.get_release().version == Version("0.5.14")
    assert result.argv == ["--disable-prefill-cuda-graph", "--enable-spec-capture"]
    assert "sglang" not in sys.modules


def test_a_nightly_between_releases_is_translated_by_what_it_has(install):
    install("0.5.23", server_args_source("0.5.23", remove=["enable_dp_attention"]))
    assert sc.adapt_sglang_server_args_kwargs({"enable_dp_attention": True, "dp_size": 2}) == {
        "attn_dp_size": 2
    }


def test_an_installed_release_below_the_floor_is_refused(install):
    install("0.4.10", server_args_source("0.5.1", remove=["moe_runner_backend"]))
    with pytest.raises(sc.UnsupportedError, match="older than"):
        sc.get_release()


def test_the_live_class_is_used_once_it_is_imported(install):
    patched = (
        "\nServerArgs = dataclasses.make_dataclass('S', [('late', int, 0)], bases=(ServerArgs,))\n"
    )
    install("0.5.9", server_args_source("0.5.9") + patched)
    importlib.import_module("sglang.srt.server_args")
    assert "late" in sc.get_release()


def test_a_class_that_cannot_be_read_is_asked_of_a_subprocess(install):
    source = server_args_source("0.5.9").replace("ServerArgs", "Base")
    install(
        "0.5.9",
        source + "ServerArgs = dataclasses.make_dataclass('S', [('made', int, 0)], bases=(Base,))",
    )
    assert "made" in sc.get_release()
    assert "sglang" not in sys.modules


def test_a_broken_install_is_named(install):
    install("0.5.9", "raise RuntimeError('no libcuda')")
    with pytest.raises(sc.CompatError, match="no libcuda"):
        sc.get_release()
