"""Commands and variables in Dockerfiles."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..branches import Block, Branch
from ..facts import Syntax, Token
from ..snippets import Snippet, SnippetBuilder
from . import json_strings
from .collector import Collector
from .fragments import Fragment, Use
from .shell import ShellReader
from .variables import removable, variables_in
from .vocabulary import MENTIONS

_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n|$)")
_KEYWORD = re.compile(
    r"[ \t]*([A-Za-z]+)(?:[ \t]|\\[ \t]*\r?\n)+(?:--(?:mount|network|security)=\S+\s+)*"
)
_SPACED_ENV = re.compile(r"^(\w+)[ \t]+(\S(?:.*\S)?)", re.DOTALL)
_RUN = ("CMD", "RUN", "HEALTHCHECK")
_HEREDOC = re.compile(r"<<-?['\"]?(\w+)")
_EXEC_FORM = Syntax("list", "strict comma", ", ", '"')


def read_dockerfile(collector: Collector, snippet: Snippet) -> None:
    shell = ShellReader(collector)
    stage: Branch = ()
    start: dict[str, Fragment] = {}  # the stage's ENTRYPOINT and CMD
    for instruction in _instructions(snippet):
        keyword = _KEYWORD.match(instruction.text)
        if keyword is None:
            continue
        kind, body = keyword[1].upper(), instruction.part(keyword.end(), len(instruction.text))
        collector.tokens.append(Token(instruction.place(*keyword.span(1)), kind))
        if kind == "FROM":
            _add_start(collector, start, stage)
            shell, stage = ShellReader(collector), (Block(),)
        elif kind in ("ENTRYPOINT", "CMD", "RUN") and body.text.startswith("["):
            command = _exec_form(collector, shell, body, stage)
            if kind == "RUN":
                collector.use(Use(command, stage))
            else:
                start[kind] = command
        elif kind == "ENV" and _SPACED_ENV.match(body.text):
            whole = instruction.place(keyword.start(1), len(instruction.text.rstrip()))
            collector.facts += (removable(v, whole) for v in variables_in(body, stage, _SPACED_ENV))
        elif kind == "ENV" and (MENTIONS.search(body.text) or "--" in body.text):
            shell.declarations(instruction, stage)
        elif kind == "ENTRYPOINT" or (kind in _RUN and MENTIONS.search(body.text)):
            first = body.text.find("\n") + 1 if body.text.startswith("<<") else 0
            shell.script(body.part(first, len(body.text)), stage)
    _add_start(collector, start, stage)


def _instructions(snippet: Snippet) -> Iterator[Snippet]:
    """Docker skips comments and empty lines, even inside an instruction."""
    builder, delimiter = SnippetBuilder(snippet), ""
    for line in _LINE.finditer(snippet.text):
        content = line[1].strip()
        if not delimiter and (not content or content.startswith("#")):
            continue
        builder.copy(*line.span())
        if delimiter:
            delimiter = "" if content == delimiter else delimiter
        elif heredoc := _HEREDOC.search(content):
            delimiter = heredoc[1]
        if not delimiter and not content.endswith("\\"):
            yield builder.build(escape=str)
            builder = SnippetBuilder(snippet)
    if builder.length:
        yield builder.build(escape=str)


def _exec_form(collector: Collector, shell: ShellReader, body: Snippet, stage: Branch) -> Fragment:
    command, previous = collector.fragment(), ""
    for match in json_strings.STRING.finditer(body.text):
        builder = SnippetBuilder(body)
        json_strings.add_string(builder, match)
        contents, place = builder.build(), body.place(*match.span())
        command.add(shell.list_element(contents, place, _EXEC_FORM, stage, previous))
        previous = contents.text
    return command


def _add_start(collector: Collector, start: dict[str, Fragment], stage: Branch) -> None:
    """CMD follows ENTRYPOINT, unless `docker run` gives other arguments."""
    entrypoint, arguments = start.pop("ENTRYPOINT", None), start.pop("CMD", None)
    words = (getattr(part, "text", "") for part, _ in (entrypoint.parts if entrypoint else ()))
    command = collector.fragment("", *filter(None, (entrypoint, arguments)))
    is_open = arguments is None or any(word.startswith("--") for word in words)
    collector.use(Use(command, stage, unseen="`docker run` may add options" if is_open else ""))
