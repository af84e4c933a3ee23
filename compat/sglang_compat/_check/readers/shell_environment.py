"""The ways in which a shell command sets one of SGLang's variables."""

from __future__ import annotations

import re

from ..._options.rules import is_sglang_variable
from ..facts import Variable
from ..snippets import Place
from .collector import Collector
from .shell_syntax import Command, ShellWord
from .shell_text import ShellText
from .variables import unless_templated, variable
from .vocabulary import MENTIONS

_SETS_A_VARIABLE = frozenset(("-e", "--env", "-x", "--setenv", "--export"))
_GOES_ON_A_SENTENCE = frozenset(("is", "and", "or", "to", "for", "in", "will"))
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=")
_IN_AN_ARGUMENT = re.compile(r"(?:^|(?<=,)|(?<=^--env=)|(?<=^--export=))([A-Z][A-Z0-9_]*)=")


def set_variable(
    collector: Collector,
    word: ShellWord,
    command: Command,
    text: ShellText,
    removal: Place | None,
    only_for: int | None = None,
) -> None:
    name, _, value = word.text.partition("=")
    place = text.snippet.place(*word.span)
    name_place = place.find(f"{name}=") if is_sglang_variable(name) else None
    if name_place and word.elements is None:
        ends_in_a_quote = name_place.start > place.start
        value_place = place._replace(start=name_place.end, end=place.end - ends_in_a_quote)
        name_place = name_place._replace(end=name_place.end - 1)
        item = variable(name_place, value_place, value, command.branch, removal=removal)
        collector.variables.append(Variable(item, only_for))


def pass_variable(
    collector: Collector,
    words: list[ShellWord],
    index: int,
    is_prefix: bool,
    command: Command,
    text: ShellText,
) -> None:
    """A variable for one command: in front of it, after `env`, or as in `docker run -e`."""
    word = words[index]
    if "=" not in word.text or not MENTIONS.search(word.text):
        return
    place = text.snippet.place(*word.span)
    only_for = text.snippet.place(*words[0].span).position
    previous = words[index - 1].text if index else ""
    if is_prefix:
        following = words[index + 1].text if index + 1 < len(words) else ""
        is_a_sentence = text.is_prose and following in _GOES_ON_A_SENTENCE
        if not is_a_sentence:
            set_variable(collector, word, command, text, place, only_for)
    elif word.text.startswith(("--env=", "--export=")) or previous == "--export":
        contents = word.contents(text.snippet)
        for match in _IN_AN_ARGUMENT.finditer(contents.text):
            if is_sglang_variable(match[1]):
                comma = contents.text.find(",", match.end())
                value = contents.place(match.end(), len(contents.text) if comma < 0 else comma)
                name = contents.place(*match.span(1))
                item = variable(name, value, unless_templated(value.text), command.branch)
                collector.variables.append(Variable(item, only_for))
    elif (
        previous in _SETS_A_VARIABLE or previous == "env" or ASSIGNMENT.match(previous) or not index
    ):
        set_variable(collector, word, command, text, None, only_for)


def removal_of(
    word: ShellWord, assignments: list[ShellWord], command: Command, text: ShellText
) -> Place | None:
    """What deletes an assignment. A whole statement can go only from the top of a script."""
    if not is_sglang_variable(word.text.partition("=")[0]):
        return None
    if not is_sglang_variable(assignments[0].text.partition("=")[0]):
        return text.snippet.place(*word.span)
    stands_alone = (command.before, command.after) == ("\n", "\n") and not command.redirections
    if len(assignments) == 1 and stands_alone and not command.branch and not text.quoting:
        return text.snippet.place(command.words[0].span.start, command.words[-1].span.end)
    return None
