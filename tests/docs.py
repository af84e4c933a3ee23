"""The Python examples of the README and the docs."""

import re

from matrix.paths import ROOT

# The examples of each of these build on each other, so each page has a test of its own.
GUIDES = ("train-a-draft.md", "capture.md", "serve-a-draft.md", "rollouts.md")
TRAINER_GUIDE, RL_GUIDE = "migrate-trainer.md", "migrate-rl.md"
_NEEDS = {
    "a server": re.compile(r"sc\.(launch|launch_target|connect)\("),
    "sglang": re.compile(r"load_target\(|server_args\(|target\.|symbol\("),
}


def pages():
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks_of(name):
    return python_blocks((ROOT / "docs" / name).read_text("utf-8"))


def examples_in(root, needing_sglang, needing_a_server=False):
    """Those that stand alone."""
    wanted = "a server" if needing_a_server else "sglang" if needing_sglang else None
    for page in pages():
        if page.name in (*GUIDES, TRAINER_GUIDE, RL_GUIDE):
            continue
        for code in python_blocks(page.read_text("utf-8")):
            if next((need for need in _NEEDS if _NEEDS[need].search(code)), None) == wanted:
                yield page.name, code


def python_blocks(text):
    return re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)


def trainer_guide(root):
    """The examples for offline training, and those for online training. Each part stands alone."""
    text = (root / "docs" / TRAINER_GUIDE).read_text("utf-8")
    offline, online = text.split("\n## Online training\n")
    return python_blocks(offline), python_blocks(online)


def rl_guide(root):
    return python_blocks((root / "docs" / RL_GUIDE).read_text("utf-8"))


def run_example(code, model, namespace):
    """With the folder `model` in place of the docs' large model."""
    exec(code.replace("Qwen/Qwen3-8B", model), namespace)


def with_options(function, options):
    """The docs are written for a GPU, so `options` win over an example's own."""
    return lambda *args, **given: function(*args, **{**given, **options})
