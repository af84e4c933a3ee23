"""The examples of the README and the docs."""

import re
import shlex
from pathlib import Path

from matrix.paths import ROOT

# The examples of each of these build on each other, so each page has a test of its own.
GUIDES = ("README.md", "train-a-draft.md", "capture.md", "serve-a-draft.md", "rollouts.md")
_NEEDS_SGLANG = re.compile(r"server_args\(|symbol\(")


def pages():
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks_of(name):
    return python_blocks((ROOT / "docs" / name).read_text("utf-8"))


def examples_that_stand_alone(needing_sglang):
    for page in pages():
        if page.name not in GUIDES:
            for code in python_blocks(page.read_text("utf-8")):
                if bool(_NEEDS_SGLANG.search(code)) == needing_sglang:
                    yield page.name, code


def python_blocks(text):
    return re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)


def commands_in(session):
    """Each command's arguments, and its shown output. `cat` writes a new file, or checks an old one."""
    for step in re.split(r"^\$ ", session, flags=re.M)[1:]:
        command, _, shown = step.partition("\n")
        program, *words = shlex.split(command)
        if program != "cat":
            yield words, shown
        elif Path(words[0]).exists():
            assert Path(words[0]).read_text() == shown
        else:
            Path(words[0]).write_text(shown)


def run_example(code, model, namespace):
    """With the folder `model` in place of the docs' large model."""
    exec(code.replace("Qwen/Qwen3-8B", model), namespace)


def with_options(function, options):
    """The docs are written for a GPU, so `options` win over an example's own."""
    return lambda *args, **given: function(*args, **{**given, **options})
