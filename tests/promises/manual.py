"""The examples in the manual of 0.2.0, as released/manual.md keeps them."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from tests.docs import run_example, with_options

RELEASED = Path(__file__).with_name("released")
MODEL = "Qwen/Qwen3-8B"


class Block(NamedTuple):
    page: str
    language: str
    text: str


def _read():
    _, *parts = re.split(r"^## (\S+\.md)$", (RELEASED / "manual.md").read_text("utf-8"), flags=re.M)
    for page, text in zip(parts[::2], parts[1::2], strict=True):
        for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.S | re.M):
            yield Block(page, language, code)


BLOCKS = list(_read())


def blocks(page, language="python"):
    return [block.text for block in BLOCKS if (block.page, block.language) == (page, language)]


def commands(script):
    """The words of each command in a shell block."""
    lines = script.replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


def run(code, model, namespace):
    run_example(code, model, namespace)
    return namespace


def for_a_cpu(monkeypatch, module, names, options):
    for name in names:
        monkeypatch.setattr(module, name, with_options(getattr(module, name), options))
