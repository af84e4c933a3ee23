"""Reads a set of options, of any form, as one release would."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from ..._base.errors import Problem
from ..._base.redaction import is_secret
from ..._base.suggestions import nearest
from ..._options import Argument, FlagError, FlagReader, parse_values, split
from ..._releases import FlagRecord, Release, catalogue, implied_field, implied_flag
from ..branches import Branch
from ..conditions import may_run
from ..facts import EXPANDED, ConfigKeys, Flags, Item, Keywords, OptionSet, Unknown, Word
from ..findings import Diagnostic, Option, Reading
from ..project import Target
from ..readers.vocabulary import SHORT_FLAGS

_OF_THE_LAUNCHER = ("-h", "--help", "--model-type", "--dry-run")
_ELISION = re.compile(r"\.\.\.|…|%(\(\w+\))?[sd]|\[[-A-Za-z].*")
_PLACEHOLDER = re.compile(
    r"[A-Z_][A-Z\d_]*|[@%]\w+[@%]|x{2,}|\?+|(your|my)[_-][\w-]+|<.*>|.*\.\.\."
    r"|[^{]*(\{[\w.]*\}|%(\(\w+\))?[\d.]*[sdifr]\b|\$[{\w]).*"  # a template's fields
)
_HIDDEN = "a part of the command is only known at run time"
_flag_reader = lru_cache(maxsize=32)(FlagReader)
_UNREAD = "one of its flags cannot be read"


def as_seen_by(option_set: OptionSet, release: Release) -> Release:
    """The release without the options that this form cannot set."""
    if isinstance(option_set, Keywords):
        return release
    if isinstance(option_set, ConfigKeys) and option_set.receiver == "sglang":
        return release.in_config_file
    return release.on_command_line


def read_options(option_set: OptionSet, target: Target) -> tuple[Reading, list[Diagnostic]]:
    release = as_seen_by(option_set, target.release)
    source = release if target.source is target.release else target.source
    reader = _flag_reader(source, release)
    if isinstance(option_set, Flags):
        command = _CommandReader(option_set, reader, target)
        command.read([word for word in option_set.words if may_run(word.branch, release)])
        options, refused, unseen = command.options, command.refused, command.unseen
    else:
        assert isinstance(option_set, (Keywords, ConfigKeys))
        options, refused = _items(option_set, reader, target)
        unseen = option_set.unseen or ("one of its keys cannot be read" if refused else "")
    options = [option for option in options if option.name not in target.passthrough]
    values = {option.name: option.value for option in options}
    return Reading(option_set, release, source, tuple(options), values, unseen), refused


def _items(
    option_set: Keywords | ConfigKeys, reader: FlagReader, target: Target
) -> tuple[list[Option], list[Diagnostic]]:
    options: list[Option] = []
    refused: list[Diagnostic] = []
    is_certain = option_set.receiver == "sglang"
    for item in option_set.items:
        name, typed = item.name, option_set.prefix + item.name
        if implied_field(name) in target.passthrough or not may_run(item.branch, target.release):
            continue
        if option_set.prefix and implied_field(name) in target.project.declared.fields:
            continue
        if isinstance(option_set, Keywords):
            if is_certain or name in catalogue.table("fields"):
                options.append(Option(name, item.value, typed, item))
            continue
        try:
            options += _key(item, typed, reader)
        except FlagError as error:
            if is_certain:
                refused.append(_refusal(error.problem, item, option_set))
            continue
        if option_set.is_loaded and "_" in name and _becomes_a_flag(item):
            message = f"SGLang's config loader takes only dashes. Write {name.replace('_', '-')}."
            problem = Problem("invalid", (name,), message)
            refused.append(_refusal(problem, item, option_set))
    return options, refused


def _becomes_a_flag(item: Item) -> bool:
    """The loader skips a switch that is off, and an empty list."""
    return item.value is not False and item.value != []


def _refusal(problem: Problem, of: Word | Item, option_set: OptionSet) -> Diagnostic:
    message = f"{problem.message} The command will exit."
    found = Diagnostic(of.place.position, "error", problem.kind, message, branch=of.branch)
    return found._replace(also_at=(option_set.position,))


def _key(item: Item, typed: str, reader: FlagReader) -> Iterator[Option]:
    """SGLang's loader turns each key into a flag."""
    flag = implied_flag(item.name)
    readings = reader.records(reader.full_name(flag))
    if item.value is None or not readings:
        return
    name, record = readings[0]
    is_switch = record.get("nargs") == 0
    if isinstance(item.value, Unknown):
        yield _option(name, item.value, typed, item, Argument(flag, []), reader.release)
    elif item.value is False and is_switch:
        if record.get("const") is True and flag not in reader.release.flags_of.get(name, ()):
            yield Option(name, False, typed, item, flag, (), name in reader.release)
    else:
        argument = Argument(flag, [] if item.value is True and is_switch else _texts(item.value))
        for name, value in reader.read(argument).items():
            yield _option(name, value, typed, item, argument, reader.release)


def _texts(value: object) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [json.dumps(v, default=str) if isinstance(v, (dict, bool)) else str(v) for v in values]


def views(reading: Reading) -> Iterator[tuple[list[Option], dict[str, Option]]]:
    """The options of each branch, with all the options that are given whenever they are.

    An option that a later one overrides comes alone, since SGLang still has to accept it.
    """
    by_branch: dict[Branch, dict[str, Option]] = {}
    for option in reading.options:
        own = by_branch.setdefault(option.item.branch, {})
        if earlier := own.get(option.name):
            yield [earlier], {earlier.name: earlier}
        own[option.name] = option
    for branch, own in by_branch.items():
        given: dict[str, Option] = {}
        for depth in range(len(branch) + 1):
            given.update(by_branch.get(branch[:depth], {}))
        yield list(own.values()), given


class _CommandReader:
    def __init__(self, option_set: Flags, reader: FlagReader, target: Target) -> None:
        self._set, self._reader, self._target = option_set, reader, target
        self.options: list[Option] = []
        self.refused: list[Diagnostic] = []
        self.unseen = option_set.unseen

    def read(self, words: Sequence[Word]) -> None:
        texts = [EXPANDED if _ELISION.fullmatch(word.text) else word.text for word in words]
        arguments = split(texts)
        has_model = any(argument.flag in ("--model", "--model-path") for argument in arguments)
        may_be_a_key = False
        for argument in arguments:
            own = words[argument.words.start : argument.words.stop]
            if argument.flag:
                self._argument(argument, own, may_be_a_key)
            elif EXPANDED in "".join(argument.texts):
                is_the_model = len(own) == 1 and not has_model and _names_a_model(own[0])
                self.unseen = self.unseen or ("" if is_the_model else _HIDDEN)
            may_be_a_key = not argument.texts and is_secret(argument.flag)

    def _argument(self, argument: Argument, words: Sequence[Word], may_be_a_key: bool) -> None:
        flag = argument.flag
        if self._set.prefix:
            flag = "--" + flag[2:].removeprefix(self._set.prefix)
        if EXPANDED in flag or flag == "--config" or flag in _OF_THE_LAUNCHER:
            reason = _HIDDEN if EXPANDED in flag else f"{flag} may add options"
            self.unseen = self.unseen or reason
            return
        if implied_field(flag) in self._target.passthrough:
            if EXPANDED in "".join(argument.texts):
                self.unseen = self.unseen or _HIDDEN
            return
        if self._set.receiver != "sglang" and not self._is_sglangs(flag, argument, words[0]):
            return
        try:
            self._options(flag, argument, words)
        except FlagError as error:
            self.unseen = self.unseen or _UNREAD
            if not may_be_a_key and self._is_certain(error.problem, flag, argument):
                self.refused.append(_refusal(error.problem, words[0], self._set))

    def _is_sglangs(self, flag: str, argument: Argument, word: Word) -> bool:
        """Another program has flags of its own, and need not take abbreviations."""
        prefix, flags = self._set.prefix, catalogue.table("flags")
        may_be_its_own = prefix or self._set.receiver == "guess"
        if may_be_its_own and self._target.project.declared.has_flag(argument.flag[2:]):
            return False
        if flag in flags or (flag in SHORT_FLAGS and not prefix):
            return True
        if prefix:
            self._warn_if_unknown(flag, argument.flag, word)
        return False

    def _warn_if_unknown(self, flag: str, typed: str, word: Word) -> None:
        declared = self._target.project.declared
        is_derived = self._set.prefix == "sglang-" and declared.derives_flags
        if meant := _likely_flag(flag):
            advice = f"Did you mean --{self._set.prefix}{meant[2:]}?"
        elif is_derived and not declared.has_field(typed[2:]) and _is_in_no_parser(flag):
            advice = "If your SGLang is patched to have it, add it to passthrough."
        else:
            return
        message = (
            f"No SGLang release has the flag {flag}, so the trainer may ignore {typed}. {advice}"
        )
        unknown = Diagnostic(word.place.position, "warning", "unknown", message, branch=word.branch)
        self.refused.append(unknown._replace(also_at=(self._set.position,)))

    def _is_certain(self, problem: Problem, flag: str, argument: Argument) -> bool:
        if self._set.receiver != "sglang":
            return False
        if problem.kind != "invalid" or flag not in catalogue.table("flags"):
            return True
        # The value may be added in a later step, or left out by a manual.
        return bool(argument.texts) or not (self._set.unseen or self._set.is_prose)

    def _options(self, flag: str, argument: Argument, words: Sequence[Word]) -> None:
        readings = self._reader.records(self._reader.full_name(flag))
        attached = len(argument.texts) - len(words) + 1  # 1 for --flag=value
        count = max(attached, self._value_count(argument.texts, [record for _, record in readings]))
        texts, words = argument.texts[:count], words[: 1 + count - attached]
        takes_a_list = any(record.get("nargs") in ("*", "+") for _, record in readings)
        may_be_flags = argument.texts[1 if takes_a_list else count :]
        if EXPANDED in "".join(may_be_flags) or any(word.is_spread for word in words):
            self.unseen = self.unseen or _HIDDEN
        item = _item(words, is_attached=bool(attached))
        if readings and any(_is_filled_in(readings[0][0], text) for text in texts):
            written = item.value_place.file_text if item.value_place else "..."
            values = {readings[0][0]: Unknown(written)}
        else:
            values = self._reader.read(Argument(flag, texts))
        own, release = Argument(flag, texts), self._reader.release
        self.options += (_option(*one, argument.flag, item, own, release) for one in values.items())

    def _value_count(self, texts: list[str], records: list[FlagRecord]) -> int:
        """How many words are the flag's own. Stray literal words stay, to be reported."""
        shapes = {record.get("nargs") for record in records}
        if shapes - {0, None, "?"} or not shapes:
            return len(texts)
        is_expanded = EXPANDED in "".join(texts[:1])
        taken = 0 if shapes == {0} or (shapes <= {0, "?"} and is_expanded) else 1
        has_strays = bool(texts[taken:]) and EXPANDED not in "".join(texts[taken:])
        is_exact = self._set.receiver == "sglang" and not (self._set.is_prose or self._set.unseen)
        return len(texts) if has_strays and is_exact else min(taken, len(texts))


def _is_in_no_parser(flag: str) -> bool:
    """It is no abbreviation, and not one of the router's."""
    is_abbreviated = any(known.startswith(flag) for known in catalogue.table("flags"))
    return not is_abbreviated and not flag.startswith("--router-") and not flag.endswith("-")


@lru_cache(maxsize=1024)
def _likely_flag(flag: str) -> str | None:
    return nearest(flag, catalogue.table("flags")) if _is_in_no_parser(flag) else None


def _names_a_model(word: Word) -> bool:
    return not word.is_spread and bool(re.search("model|path", word.place.file_text, re.IGNORECASE))


def _is_filled_in(name: str, text: str) -> bool:
    if EXPANDED in text:
        return True
    is_a_name = f"{name}={text}" in catalogue.table("choices") or name == "speculative_algorithm"
    return not is_a_name and bool(_PLACEHOLDER.fullmatch(text))


def _item(words: Sequence[Word], *, is_attached: bool) -> Item:
    first, last = words[0], words[-1]
    typed = first.text.partition("=")[0]
    name_place, place = first.place.find(typed), first.place.through(last.place)
    syntax, value_place = first.syntax, None
    if is_attached and name_place and len(words) == 1:
        is_quoted = name_place.start > first.place.start
        value_place = first.place.snippet.place(name_place.end + 1, first.place.end - is_quoted)
    elif len(words) > 1:
        value_place = words[1].place.through(last.place)
    is_in_pieces = any(w.syntax is not first.syntax or w.branch != first.branch for w in words)
    if place is None or is_in_pieces:
        place, syntax = first.place, syntax._replace(between="", separator="")
    objection = next(filter(None, (word.objection for word in words)), "")
    return Item(typed, None, place, name_place, value_place, syntax, first.branch, objection)


def _option(
    name: str, value: object, typed: str, item: Item, argument: Argument, release: Release
) -> Option:
    is_stale = not _is_taken_as_typed(argument, name, value, release)
    return Option(name, value, typed, item, argument.flag, tuple(argument.texts), is_stale)


def _is_taken_as_typed(argument: Argument, name: str, value: object, release: Release) -> bool:
    """Whether the release's own parser sets `name` from these very words."""
    flags = release.table("flags")
    matches = [argument.flag]
    if argument.flag not in flags:
        matches = [flag for flag in flags if flag.startswith(argument.flag)]
    if not matches or not set(matches) <= set(release.flags_of.get(name, ())):
        return False
    try:
        record = flags[matches[0]]
        return isinstance(value, Unknown) or parse_values(record, argument.texts) == value
    except ValueError:
        return False
