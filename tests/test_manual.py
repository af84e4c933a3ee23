"""The README and the docs: their links, and the examples that need no SGLang."""

import re

import pytest

import sglang_compat as sc
from matrix.paths import ROOT
from sglang_compat._cli import main
from tests.docs import commands_in, examples_that_stand_alone, pages


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.S | re.M)


def anchors_in(page):
    """As GitHub makes them."""
    titles = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [*pages(), ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        file = page.parent / path if path else page
        if not file.exists() or (anchor and anchor not in anchors_in(file)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    paths = [page.relative_to(ROOT).as_posix() for page in pages()[1:]]
    assert [path for path in paths if f"]({path})" not in readme] == []


@pytest.mark.parametrize(
    ("page", "code"),
    list(examples_that_stand_alone(needing_sglang=False)),
    ids=lambda text: text[:12],
)
def test_python_examples_print_what_their_comments_say(page, code, capsys):
    exec(code, {"sc": sc})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^\s*# (.*)", code, re.M)


def sessions():
    for page in pages():
        yield from re.findall(r"^```console\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.mark.parametrize("session", list(sessions()), ids=lambda text: text[:40])
def test_console_examples(session, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for words, shown in commands_in(session):
        main(words)
        out, err = capsys.readouterr()
        pattern = re.escape(shown).replace(re.escape("...\n"), r"(.*\n)*")
        assert re.fullmatch(pattern, err + out), err + out
