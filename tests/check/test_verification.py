"""Each guard of `--fix` on its own. In the other tests, a later guard may cover for it."""

import os

import pytest

from sglang_compat import get_release
from sglang_compat._base.files import UnreadableError
from sglang_compat._base.replacing import replace_file
from sglang_compat._check import one_file, readers
from sglang_compat._check.findings import Splice
from sglang_compat._check.fixes.splice import spliced
from sglang_compat._check.fixes.verification import means_the_same
from sglang_compat._check.project import Project
from sglang_compat._check.settings import Settings
from tests.check.conftest import checked

L = "sglang serve"


@pytest.mark.parametrize(
    ("text", "options", "reason"),
    [
        ("export SGLANG_CUTLASS_MOE=1", (), "between options and variables"),
        ("export SGL_DG_CACHE_DIR=https://me:secret@host", (), "is secret"),
        ("export SGLANG_ENABLE_CP_V2=1\nx\nexport SGLANG_ENABLE_CP_V2=1", (), "more than once"),
        (f"{L} --cuda-graph-bs 1\ngrep -e --cuda-graph-bs log", (), "looks it up"),
        (f'bash -c "{L} --enable-dp-"attention" --dp 2"', (), "edited safely"),
        (f"{L} --tp $N --enable-ep-moe", (), "delete or copy"),
        (f"{L} --cuda-graph-bs 1", ("--release=0.5.9",), "does not work on SGLang 0.5.9"),
        (f"{L} --disable-decode-cuda-graph", ("--written-for=0.5.14",), "another meaning"),
    ],
)
def test_a_finding_says_why_it_is_not_fixed(check, text, options, reason):
    release = "0.5.12" if "--written-for=0.5.14" in options else "1.0.1"
    finding = check({"a.sh": text}, *options, release=release)["findings"][0]
    assert reason in finding["message"].partition("Not fixed:")[2]


SCRIPT = f"export SGL_DG_CACHE_DIR=/a\n{L} --dp 4 --enable-dp-attention\necho done\nexit\n"


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("--dp 4 --enable-dp-attention", "--attn-dp-size 4", True),
        ("SGL_DG", "SGLANG_DG", True),
        (" --enable-dp-attention", "", False),
        ("--dp 4 --enable-dp-attention", "--attn-dp-size 2", False),
        ("/a", "/b", False),
        ("done\n", "done ", False),
        ("sglang serve", "other", False),
        ("export SGL_DG_CACHE_DIR=/a\n", "export SGL_DG_CACHE_DIR=/a &&\n", False),
    ],
)
def test_a_wrong_edit_is_seen(old, new, is_same):
    release, start = get_release("1.0.1"), SCRIPT.index(old)
    splices = [Splice(start, start + len(old), new)]
    before, after = (readers.read("shell", text) for text in (SCRIPT, spliced(SCRIPT, splices)))
    target = Project([], Settings()).target(release)
    assert means_the_same(*before, *after, splices, [target]) is is_same


@pytest.mark.parametrize("damage", ["'", " --port 2", " --no-such-flag"])
def test_nothing_is_written_if_the_result_reads_otherwise(monkeypatch, damage):
    monkeypatch.setattr(one_file, "spliced", lambda *given: spliced(*given) + damage)
    result = checked("shell", f"{L} --cuda-graph-bs 1")
    assert (result.fixed, result.findings[0].fixable) == (None, False)


@pytest.mark.parametrize(
    ("more", "options", "reason"),
    [
        ("patch('sglang.srt.utils.get_open_port')", (), "old path"),
        ("", ("--release=0.5.9",), "does not work on"),
    ],
)
def test_an_import_says_why_it_is_not_moved(check, more, options, reason):
    (finding,) = check({"a.py": f"from sglang.srt.utils import get_open_port\n{more}"}, *options)[
        "findings"
    ]
    assert reason in finding["message"].partition("Not fixed:")[2]


def test_a_file_that_changed_meanwhile_is_kept(tmp_path):
    (tmp_path / "a").write_bytes(b"newer")
    with pytest.raises(UnreadableError, match="changed"):
        replace_file(str(tmp_path / "a"), b"old", b"fixed")
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("a", b"newer")]


def test_a_file_with_one_link_is_replaced_in_one_step(tmp_path):
    (tmp_path / "a").write_bytes(b"old")
    with (tmp_path / "a").open("rb") as running_script:
        replace_file(str(tmp_path / "a"), b"old", b"fixed")
        assert (running_script.read(), (tmp_path / "a").read_bytes()) == (b"old", b"fixed")


def test_a_failed_write_in_place_puts_the_old_text_back(tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(b"old")
    os.link(tmp_path / "a", tmp_path / "b")
    works = iter([True, False, True])  # the backup, the new text, the old text again
    monkeypatch.setattr(os, "fsync", lambda _: next(works) or os.close(-1))
    with pytest.raises(UnreadableError):
        replace_file(str(tmp_path / "a"), b"old", b"fixed")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "a": b"old",
        "b": b"old",
    }


def test_a_read_only_file_is_kept(tmp_path, monkeypatch):
    (tmp_path / "a").write_bytes(b"old")
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write to anything
    with pytest.raises(UnreadableError, match="read-only"):
        replace_file(str(tmp_path / "a"), b"old", b"fixed")
