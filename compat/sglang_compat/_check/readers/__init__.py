"""Turns the text of a file into facts."""

from __future__ import annotations

from collections.abc import Iterator

from ..._base.files import UnreadableError
from ..facts import DraftConfig, Program, Unparsed
from ..snippets import Snippet
from . import markdown, notebook
from .collector import Collector
from .docker import read_dockerfile
from .python.context import Home
from .python.source import PythonSource
from .python.statements import read_python
from .shell import ShellReader
from .variables import read_dotenv
from .vocabulary import MENTIONS, looks_like_config

_BAD_BLOCK = "code block(s) or cell(s) that cannot be parsed"


def read(
    kind: str, text: str, is_config: bool = False, is_loaded: bool = False, home: Home | None = None
) -> list[Program]:
    """Raises `UnreadableError`. The two switches are those of `read_yaml`."""
    file = Snippet(text)
    if kind == "markdown":
        return list(_markdown(file))
    if kind == "notebook":
        return list(_notebook(file))
    collector = Collector()
    if kind in ("yaml", "json"):
        _read_data(collector, kind, file, is_config, is_loaded)
    elif kind == "python":
        read_python(collector, [PythonSource(file)], home)
    elif kind == "draft":
        collector.facts.append(DraftConfig(text))
    elif kind == "recipe":  # shell commands among lines of another language
        collector.unseen = "the program that reads this file may add options"
        _read_excerpt(collector, "shell", file)
    else:
        _read_code(collector, kind, file, is_prose=False)
    return [_program(collector, file)]


def _read_data(collector: Collector, kind: str, text: Snippet, *switches: bool) -> None:
    from .yaml import read_yaml  # PyYAML is slow to import

    read_yaml(collector, text, kind == "json", *switches)


def _read_code(collector: Collector, kind: str, snippet: Snippet, *, is_prose: bool) -> None:
    if kind == "shell":
        shell = ShellReader(collector)
        shell.script(snippet, is_prose=is_prose)
        shell.finish(snippet.text)
    elif kind == "python":
        read_python(collector, [PythonSource(snippet)])
    elif kind == "dockerfile":
        read_dockerfile(collector, snippet)
    elif kind == "dotenv":
        read_dotenv(collector, snippet)
    else:
        _read_data(collector, kind, snippet, looks_like_config(snippet.text))


def _read_excerpt(collector: Collector, kind: str, snippet: Snippet) -> None:
    """Docs, notebooks and here-documents are full of code that is not whole."""
    text = snippet.text
    try:
        if MENTIONS.search(text) or (kind in ("yaml", "json") and looks_like_config(text)):
            _read_code(collector, kind, snippet, is_prose=True)
    except UnreadableError:
        collector.facts.append(Unparsed(_BAD_BLOCK, snippet.whole().position))


def _program(collector: Collector, snippet: Snippet) -> Program:
    # Code inside embedded code is not followed further.
    for kind, embedded in tuple(collector.embedded):
        _read_excerpt(collector, kind, embedded)
    return collector.program(snippet.whole().in_file)


def _markdown(text: Snippet) -> Iterator[Program]:
    for kind, block in markdown.code_blocks(text):
        collector = Collector()
        _read_excerpt(collector, kind, block)
        yield _program(collector, block)


def _notebook(file: Snippet) -> Iterator[Program]:
    collector, python = Collector(), []
    for cell_type, cell in notebook.cells(file):
        if cell_type == "markdown":
            yield from _markdown(cell)
        for kind, code in notebook.languages(cell) if cell_type == "code" else ():
            if kind != "python":
                _read_excerpt(collector, kind, code)
                continue
            try:
                python.append(PythonSource(code))
            except UnreadableError:
                collector.facts.append(Unparsed(_BAD_BLOCK, code.whole().position))
    read_python(collector, python)
    yield _program(collector, file)
