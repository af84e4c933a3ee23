"""Seeded properties of the shell reader."""

import contextlib
import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sglang_compat._base.files import UnreadableError
from sglang_compat._check.readers import shell_syntax
from sglang_compat._check.snippets import Snippet
from tests.check.conftest import checked, fixed

pytestmark = pytest.mark.no_cover
seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)
values = st.text("ab -=#'\"\\$`;&|()<>\n\té*", max_size=6)
gaps = st.sampled_from([" ", "\t", "  ", " \\\n", " \\\n    "])


def double_quoted(value):
    return '"' + "".join(f"\\{c}" if c in '$`"\\' else c for c in value) + '"'


def escaped(value):
    return "".join("'\n'" if c == "\n" else f"\\{c}" for c in value) or "''"


pieces = st.tuples(values, st.sampled_from([shlex.quote, double_quoted, escaped]))
words = st.lists(pieces, min_size=1, max_size=2).map(
    lambda parts: "".join(quote(v) for v, quote in parts)
)


def by_bash(line):
    output = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"])
    return output.decode().split("\0")[:-1]


def split(text):
    return [command.words for command in shell_syntax.split(Snippet(text), ())]


@seeded
@given(st.lists(st.tuples(words, gaps), min_size=1, max_size=5))
def test_words_and_their_positions_are_those_of_bash(pairs):
    line = "".join(word + gap for word, gap in pairs)
    (command,) = split(line)
    assert [word.text for word in command] == by_bash(line)
    assert [word.place.text for word in command] == [word for word, _ in pairs]


NOISE = [
    *"'\"\\$`(){}<>#;&|=\n\r\t ",
    "<<E\n",
    "sglang serve ",
    "--dp ",
    "--enable-dp-attention ",
    "SGL_GC_LOG=1 ",
    "ENV ",
    "```\n",
]


@settings(seeded, max_examples=1500)
@given(
    st.lists(st.sampled_from(NOISE), max_size=14).map("".join),
    st.sampled_from(["shell", "dockerfile", "dotenv", "markdown"]),
)
def test_any_text_is_read_or_refused(text, kind):
    with contextlib.suppress(UnreadableError):
        findings = checked(kind, text).findings
        assert all(finding.line <= len(text.splitlines()) for finding in findings)


@seeded
@given(words, st.permutations(range(5)), st.lists(gaps, min_size=6, max_size=6))
def test_a_fix_leaves_a_command_that_bash_reads_as_meant(name, order, spaces):
    old = [
        f"--host={name}",
        "--dp 4",
        "--enable-dp-attention",
        "--show-time-cost",
        "--cuda-graph-bs 1 2",
    ]
    new = [by_bash(old[0]), ["--attn-dp-size", "4"], [], [], ["--cuda-graph-bs-decode", "1", "2"]]
    text = "sglang serve" + "".join(spaces[i] + old[i] for i in order) + "\nprintf '%s\\0' next"
    assert by_bash(fixed("shell", text)) == [
        "sglang",
        "serve",
        *(w for i in order for w in new[i]),
        "next",
    ]
