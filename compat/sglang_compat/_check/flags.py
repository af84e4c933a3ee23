"""The words of a launch command, as options."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from .._releases import Release, catalogue
from .._releases.catalogue.records import FlagRecord
from .._translation.argv_in import Argument, FlagError, FlagReader, split
from .._translation.command import module_launcher_length
from .._translation.flag_values import parse_values
from .model import Entry, Found, Reading, Site, Span, Unknown, refused_flag, unknowable
from .shell import EXPANDED, Word
from .styles import SHELL, FlagStyle

# Flags of the launcher rather than of ServerArgs.
_LAUNCHER = ("-h", "--help", "--model-type")
# `sglang serve` also starts the diffusion server, which has flags of its own.
_DIFFUSION = frozenset(
    ("diffusion", "--num-gpus", "--sp-degree", "--ulysses-degree", "--webui", "--scheduler-port")
)
_ELISIONS = ("...", "…", "%s", "%d")


def add_launch(
    found: Found, text: str, words: Sequence[Word], style: FlagStyle, **how: Any
) -> bool:
    """Adds a site if the words start an SGLang server."""
    texts = [word.text for word in words]
    for index, (first, second) in enumerate(zip(texts, [*texts[1:], ""], strict=True)):
        serves = (first.rpartition("/")[2], second) == ("sglang", "serve")
        if length := 2 if serves else module_launcher_length((first, second)):
            flags = index + length
            rest = list(words[flags:])
            if _DIFFUSION.isdisjoint(part for text in texts[index:] for part in text.split("=")):
                found.sites.append(
                    FlagSite(words[0].span.start, text=text, words=rest, style=style, **how)
                )
                configs = (a for a in split(texts[flags:]) if a.flag == "--config")
                found.configs += [path for argument in configs for path in argument.texts[:1]]
            return True
    return False


@dataclass
class FlagSite(Site):
    text: str = ""
    words: list[Word] = field(default_factory=list)
    style: FlagStyle = SHELL
    prose: bool = False  # whether ordinary words may follow the command
    held: str = ""
    breaks: tuple[int, ...] = ()  # where one string or list ends and the next begins

    def view(self, release: Release) -> Release:
        return release.on_command_line

    def read(self, reader: FlagReader) -> Reading:
        reading = Reading([], [], self.complete)
        whole = True
        for argument in split([_as_typed(word.text) for word in self.words]):
            words = self.words[argument.words.start : argument.words.stop]
            whole &= self._read_argument(argument, words, reader, reading)
        return reading._replace(complete=self.complete and whole)

    def _read_argument(
        self, argument: Argument, words: list[Word], reader: FlagReader, reading: Reading
    ) -> bool:
        """Returns False if the words may stand for further flags."""
        flag, position = argument.flag, words[0].span.start
        if self.style.prefix:
            flag = "--" + flag.removeprefix(f"--{self.style.prefix}")
            if flag == argument.flag or flag not in catalogue.table("flags"):
                return True  # one of the wrapper's own flags
        if not flag or EXPANDED in flag or flag in (*_LAUNCHER, "--config"):
            hidden = words[:1] if EXPANDED in flag else [] if flag else words
            return self._note_hidden(hidden, reading) and flag != "--config"
        try:
            readings = reader.records(reader.full_name(flag))
            attached = len(argument.texts) - len(words) + 1
            count = max(attached, self._value_count(argument.texts, readings))
            words, surplus = words[: 1 + count - attached], words[1 + count - attached :]
            own = Argument(flag, argument.texts[:count])
            if readings and any(EXPANDED in text for text in own.texts):
                options = {readings[0][0]: None}
            else:
                options = reader.read(own)
        except FlagError as error:
            # Its value may be added to the command in a later step.
            dangling = not self.complete and not argument.texts and words[-1] is self.words[-1]
            if dangling and error.problem.kind == "invalid":
                reading.remarks.append(unknowable(position, f"the value of {flag}"))
                return False
            reading.remarks.append(refused_flag(position, error.problem))
            return True
        reading.entries.extend(
            self._entry(own, words, *option, reader) for option in options.items()
        )
        return self._note_hidden(surplus, reading)

    def _value_count(self, texts: list[str], readings: list[tuple[str, FlagRecord]]) -> int:
        """How many words are the flag's own. Stray literal words stay, to be reported."""
        shapes = {record.get("nargs") for _, record in readings}
        if shapes - {0, None, "?"} or not shapes:
            literal = [EXPANDED not in text for text in texts]
            return (
                literal.index(False) if literal[:1] == [True] and False in literal else len(texts)
            )
        taken = 0 if (shapes <= {0, "?"} and EXPANDED in "".join(texts[:1])) or shapes == {0} else 1
        strays = any(EXPANDED not in text for text in texts[taken:])
        return len(texts) if strays and not self.prose else min(taken, len(texts))

    def _note_hidden(self, words: list[Word], reading: Reading) -> bool:
        hidden = [word for word in words if EXPANDED in _as_typed(word.text)]
        for word in hidden if not self.style.prefix else ():
            source = self.text[word.span.start : word.span.end]
            reading.remarks.append(unknowable(word.span.start, f"what {source[:40]} adds"))
        return not hidden

    def _entry(
        self, argument: Argument, words: list[Word], name: str, value: Any, reader: FlagReader
    ) -> Entry:
        span = Span(words[0].span.start, words[-1].span.end)
        typed = words[0].text.partition("=")[0]
        start = self.text.find(typed, *words[0].span)
        name_span = Span(start, start + len(typed))
        value_span = None
        if argument.texts:
            attached = len(argument.texts) == len(words)
            value_span = Span(name_span.end + 1 if attached else words[1].span.start, span.end)
            if any(EXPANDED in text for text in argument.texts):
                value = Unknown(self.text[value_span.start : value_span.end])
            if attached and start != span.start:  # the closing quote is not part of the value
                value_span = Span(value_span.start, span.end - 1)
        divided = any(span.start < position < span.end for position in self.breaks)
        held = self.held or ("it is split over several strings" if divided or start < 0 else "")
        stale = not taken_as_typed(argument, name, value, reader)
        where = span, name_span, value_span
        return Entry(name, value, *where, self.style, span, held, typed, (*argument.texts,), stale)


def _as_typed(text: str) -> str:
    optional = (text.startswith("[") and text[1:2].isalpha()) or text.startswith("[--")
    return EXPANDED if text in _ELISIONS or optional else text


def taken_as_typed(argument: Argument, name: str, value: Any, reader: FlagReader) -> bool:
    """Whether the release's own parser sets `name` from these very words."""
    flags = reader.release.table("flags")
    matches = (
        [argument.flag]
        if argument.flag in flags
        else [f for f in flags if f.startswith(argument.flag)]
    )
    if not matches or not set(matches) <= set(reader.release.flags_of.get(name, ())):
        return False
    try:
        return (
            isinstance(value, Unknown) or parse_values(flags[matches[0]], argument.texts) == value
        )
    except ValueError:
        return False
