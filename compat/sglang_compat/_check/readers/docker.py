"""Commands and variables in Dockerfiles."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..._options.rules import is_sglang_variable
from ..branches import Block, Branch
from ..facts import Syntax, Token
from ..snippets import Snippet, SnippetBuilder, unchanged
from . import json_strings
from .collector import Collector
from .fragments import Fragment, Use
from .shell import ShellReader
from .variables import removable, unless_templated, variable
from .vocabulary import MENTIONS

_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n|$)")
_KEYWORD = re.compile(
    r"[ \t]*([A-Za-z]+)(?:[ \t]|\\[ \t]*\r?\n)+(?:--(?:mount|network|security)=\S+\s+)*"
)
_SPACED_ENV = re.compile(r"(\w+)[ \t]+(?=\S)")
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
        elif kind == "ENV":
            _read_env(collector, shell, instruction, keyword, stage)
        elif kind == "ENTRYPOINT" or (
            kind in ("CMD", "RUN", "HEALTHCHECK") and MENTIONS.search(body.text)
        ):
            is_a_script = body.text.startswith("<<")
            shell.script(
                body.part(body.text.find("\n") + 1, len(body.text)) if is_a_script else body, stage
            )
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
            yield builder.build(unchanged)
            builder = SnippetBuilder(snippet)
    if builder.length:
        yield builder.build(unchanged)


def _exec_form(collector: Collector, shell: ShellReader, body: Snippet, stage: Branch) -> Fragment:
    command, previous = collector.fragment(), ""
    for match in json_strings.STRING.finditer(body.text):
        builder = SnippetBuilder(body)
        json_strings.add_string(builder, match)
        contents, place = builder.build(), body.place(*match.span())
        command.add(shell.list_element(contents, place, _EXEC_FORM, stage, previous))
        previous = contents.text
    return command


def _read_env(
    collector: Collector,
    shell: ShellReader,
    instruction: Snippet,
    keyword: re.Match[str],
    stage: Branch,
) -> None:
    spaced = _SPACED_ENV.match(instruction.text, keyword.end())
    if spaced is None:
        if MENTIONS.search(instruction.text) or "--" in instruction.text:
            shell.declarations(instruction, stage)
    elif is_sglang_variable(spaced[1]):
        value = instruction.place(spaced.end(), len(instruction.text.rstrip()))
        text = unless_templated(value.without_quotes().text)
        found = variable(instruction.place(*spaced.span(1)), value, text, stage)
        collector.facts.append(removable(found, instruction.place(keyword.start(1), value.end)))


def _add_start(collector: Collector, start: dict[str, Fragment], stage: Branch) -> None:
    """CMD follows ENTRYPOINT, unless `docker run` gives other arguments."""
    command = collector.fragment()
    entrypoint, arguments = start.pop("ENTRYPOINT", None), start.pop("CMD", None)
    has_flags = entrypoint and any(
        getattr(part, "text", "").startswith("--") for part, _ in entrypoint.parts
    )
    for part in filter(None, (entrypoint, arguments)):
        command.add(part)
    is_open = arguments is None or has_flags
    collector.use(Use(command, stage, unseen="`docker run` may add options" if is_open else ""))
