"""Launch commands and variables in Dockerfiles."""

from __future__ import annotations

import json
import re
from contextlib import suppress

from .._files import UnreadableError
from .._rules import is_sglang_variable
from .flags import add_launch
from .model import Entry, Found, Span
from .scripts import LAUNCHES, MENTIONS, hold_if_used_elsewhere, read_commands, variable_entry
from .shell import EXPANDED, Word
from .styles import SHELL, SHELL_STRING, FlagStyle, in_quotes

_INSTRUCTION = re.compile(r"^[ \t]*([A-Za-z]+)[ \t]+((?:\\[ \t]*\r?\n|[^\r\n])*)", re.MULTILINE)
_SPACED_ENV = re.compile(r"(\w+)[ \t]+(.*?)\s*$")
_JSON_STRING = re.compile(r'"(?:[^"\\\r\n]|\\["\\/nt])*"')
_EXEC_FORM = FlagStyle(in_quotes('"'), commas="strict")


def read_dockerfile(found: Found, text: str, region: Span) -> None:
    masked = _without_comments(text)
    variables: list[Entry] = []
    started: dict[str, list[Word]] = {}
    for match in _INSTRUCTION.finditer(masked, *region):
        kind, body = match[1].upper(), Span(*match.span(2))
        if kind == "FROM":
            _add_start(found, text, started)
        elif kind in ("ENTRYPOINT", "CMD", "RUN") and match[2].startswith("["):
            strings = _JSON_STRING.finditer(masked, *body)
            words = [Word(Span(*s.span()), json.loads(s[0], strict=False)) for s in strings]
            if kind == "RUN":
                add_launch(found, text, words, _EXEC_FORM)
            else:
                started[kind] = words
            for start, end in (w.span for w in words if " " in w.text and LAUNCHES.search(w.text)):
                with suppress(UnreadableError):
                    read_commands(
                        found, variables, masked, Span(start + 1, end - 1), True, SHELL_STRING
                    )
        elif kind == "ENV" and (spaced := _SPACED_ENV.match(masked, *body)):
            if is_sglang_variable(spaced[1]):
                name, value = Span(*spaced.span(1)), Span(*spaced.span(2))
                literal = EXPANDED if "$" in spaced[2] else spaced[2].strip("\"'")
                line = Span(match.start(1), value.end)
                variables.append(variable_entry(text, name, value, literal, line))
        elif kind not in ("ARG", "LABEL") and MENTIONS.search(match[2]):
            # The keyword is kept, so that deleting an only assignment deletes the instruction.
            start = (
                match.start(1)
                if kind in ("ENV", "RUN") and "=" in match[2].split()[0]
                else body.start
            )
            read_commands(found, variables, masked, Span(start, body.end), False, SHELL)
    _add_start(found, text, started)
    found.add_variables(hold_if_used_elsewhere(variables, text, region))


def _add_start(found: Found, text: str, started: dict[str, list[Word]]) -> None:
    """CMD supplies the further arguments of ENTRYPOINT. Without it, `docker run` does."""
    complete = "CMD" in started
    words = [*started.pop("ENTRYPOINT", ()), *started.pop("CMD", ())]
    if words:
        add_launch(found, text, words, _EXEC_FORM, complete=complete)


def _without_comments(text: str) -> str:
    """Docker skips comments and empty lines even inside an instruction. Positions are kept."""
    lines, continued = [], False
    for line in text.splitlines(keepends=True):
        content = line.rstrip("\r\n")
        if content.lstrip().startswith("#") or not content.strip():
            filler = "\\".rjust(len(content)) if continued and content else " " * len(content)
            ending = line[len(content) :]
            lines.append(filler + (" " * len(ending) if continued and not content else ending))
        else:
            lines.append(line)
            continued = content.rstrip().endswith("\\")
    return "".join(lines)
