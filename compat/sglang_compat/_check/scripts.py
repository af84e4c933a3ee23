"""Launch commands and variables in shell scripts and `.env` files."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from .._files import UnreadableError
from .._rules import is_sglang_variable
from . import shell
from .flags import FlagSite, add_launch
from .model import Entry, Found, Span, Unknown
from .shell import Word
from .styles import PREFIXED, SHELL, SHELL_STRING, FlagStyle, VariableStyle

LAUNCHES = re.compile(r"sglang\.launch_server|sglang[\s\\]+serve\b")
MENTIONS = re.compile(r"sglang|SGL|SYNC_TOKEN_IDS_ACROSS_TP|RETURN_ORIGINAL_LOGPROB")
_ONLY_PRINT_OR_SEARCH = {"echo", "printf", "grep", "egrep", "pgrep", "pkill", "sed", "awk", "rg"}
_DECLARES = {"export", "declare", "env", "ENV", "local", "readonly", "typeset"}
_ASSIGNMENT = re.compile(r"""["']?(?:--env=)?([A-Z][A-Z0-9_]*)=""")
_OPENS_A_BLOCK = re.compile(r"(\b(then|do|else)|[{()&|])\s*(#[^\n]*\s*)*$")
_VARIABLE = VariableStyle()


def read_shell(found: Found, text: str, region: Span, prose: bool = False) -> None:
    variables: list[Entry] = []
    read_commands(found, variables, text, region, prose, SHELL)
    found.add_variables(hold_if_used_elsewhere(variables, text, region))


def read_commands(
    found: Found, variables: list[Entry], text: str, region: Span, prose: bool, style: FlagStyle
) -> None:
    script = shell.split(text, region)
    quiet = []
    for words in script.commands:
        words = words[1:] if words[0].text in ("$", "then", "do", "else") else words
        if not words or words[0].text in _ONLY_PRINT_OR_SEARCH:
            quiet += [word.span for word in words]
            continue
        variables += _assignments(text, words)
        launched = add_launch(found, text, words, style, prose=prose, complete=style is SHELL)
        if not launched and any(word.text.startswith("--sglang-") for word in words):
            site = FlagSite(
                words[0].span.start, complete=False, text=text, words=words, style=PREFIXED
            )
            found.sites.append(site)
    for inner in script.inner:
        content = text[inner.start : inner.end]
        wanted = LAUNCHES.search(content) or "--sglang-" in content or "export SGL" in content
        if wanted and not any(span.start <= inner.start < span.end for span in quiet):
            with suppress(UnreadableError):  # quoted text need not be shell
                read_commands(found, variables, text, inner, True, SHELL_STRING)


def _assignments(text: str, words: list[Word]) -> Iterator[Entry]:
    for index, word in enumerate(words):
        match = _ASSIGNMENT.match(text, *word.span)
        if match and is_sglang_variable(match[1]):
            end = word.span.end - (text[word.span.start] in "'\"")
            value = word.text.partition(f"{match[1]}=")[2]
            value_span = Span(match.end(), end)
            yield variable_entry(
                text, Span(*match.span(1)), value_span, value, _removal(text, words, index)
            )


def variable_entry(
    text: str, name: Span, value_span: Span, value: str, removal: Span | None
) -> Entry:
    known = Unknown(text[value_span.start : value_span.end]) if shell.EXPANDED in value else value
    span = Span(name.start, value_span.end)
    return Entry(text[name.start : name.end], known, span, name, value_span, _VARIABLE, removal)


def _removal(text: str, words: list[Word], index: int) -> Span | None:
    if index and words[index - 1].text.startswith("-"):
        return None  # the argument of a flag, as in `docker run -e`
    others = [w for w in words if w is not words[index] and w.text not in _DECLARES]
    if any(not is_sglang_variable(word.text.partition("=")[0]) for word in others):
        return words[index].span
    # Cutting a whole command is safe only on a line of its own that does not open a block.
    whole = Span(words[0].span.start, words[-1].span.end)
    before, after = text[max(whole.start - 400, 0) : whole.start], text[whole.end : whole.end + 80]
    alone = re.search(r"(^|[\r\n])[ \t]*$", before) and re.match(r"[ \t]*(#|\r|\n|$)", after)
    if others:
        return words[index].span if words[index] is not words[-1] else None
    return whole if alone and not _OPENS_A_BLOCK.search(before) else None


def hold_if_used_elsewhere(entries: list[Entry], text: str, region: Span) -> list[Entry]:
    """Renaming an assignment would leave behind the lines that read the old name."""
    for name in {entry.name for entry in entries}:
        own = {entry.name_span.start for entry in entries if entry.name == name}
        for use in re.compile(rf"\b{name}\b").finditer(text, *region):
            line = text[text.rfind("\n", 0, use.start()) + 1 : use.start()]
            if use.start() not in own and not re.search(r"(^|\s)#", line):
                for entry in entries:
                    entry.held = "other lines use this name" if entry.name == name else entry.held
                break
    return entries


_DOTENV_LINE = re.compile(
    r"""(?:^|(?<=\r))[ \t]*((?:export[ \t]+)?(\w+)[ \t]*=[ \t]*)"""
    r"""("(?:[^"\\]|\\.)*"|'[^']*'|[^\r\n]*?(?=[ \t]+#|[ \t]*(?:\r|$)))""",
    re.MULTILINE,
)


def read_dotenv(found: Found, text: str, region: Span) -> None:
    entries = []
    for match in _DOTENV_LINE.finditer(text, *region):
        if is_sglang_variable(match[2]):
            raw = match[3]
            value = raw[1:-1] if raw[:1] in ("'", '"') and raw[-1] == raw[0] else raw
            value = shell.EXPANDED if "$" in value and raw[0] != "'" else value
            line = Span(match.start(1), match.end())
            entries.append(
                variable_entry(text, Span(*match.span(2)), Span(*match.span(3)), value, line)
            )
    found.add_variables(hold_if_used_elsewhere(entries, text, region))
