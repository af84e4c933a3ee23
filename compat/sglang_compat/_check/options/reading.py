"""Reads a set of options, of any form, as one release would."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from ..._base.redaction import is_secret
from ..._base.suggestions import nearest
from ..._options import Argument, FlagError, FlagReader, parse_values, split
from ..._options.rules import Values
from ..._releases import FlagRecord, Release, catalogue, implied_field, implied_flag
from ..branches import Branch, may_run
from ..facts import EXPANDED, ConfigKeys, Flags, Item, Keywords, OptionSet, Unknown, Word
from ..findings import Diagnostic, Option, Reading, Severity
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
_UNREAD = "one of its options cannot be read"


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
    read = _Reader(option_set, _flag_reader(source, release), target)
    if isinstance(option_set, Flags):
        read.words([word for word in option_set.words if may_run(word.branch, release)])
    for item in option_set.items if isinstance(option_set, (Keywords, ConfigKeys)) else ():
        read.item(item)
    options = tuple(option for option in read.options if option.name not in target.passthrough)
    values = {option.name: option.value for option in options}
    return Reading(option_set, release, source, options, values, read.unseen), read.refused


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


class _Reader:
    def __init__(self, option_set: OptionSet, reader: FlagReader, target: Target) -> None:
        self._set, self._reader, self._target = option_set, reader, target
        self._is_for_sglang = option_set.receiver == "sglang"
        self._is_loose = bool(option_set.unseen) or getattr(option_set, "is_prose", False)
        self.options: list[Option] = []
        self.refused: list[Diagnostic] = []
        self.unseen = option_set.unseen

    def _add(self, values: Values, typed: str, item: Item, argument: Argument) -> None:
        flag, texts = argument.flag, tuple(argument.texts)
        for name, value in values.items():
            is_stale = not _is_taken_as_typed(argument, name, value, self._reader.release)
            self.options.append(Option(name, value, typed, item, flag, texts, is_stale))

    def _report(self, of: Word | Item, severity: Severity, kind: str, message: str) -> None:
        found = Diagnostic(of.place.position, severity, kind, message, branch=of.branch)
        self.refused.append(found._replace(also_at=(self._set.position,)))

    def _refuse(self, of: Word | Item, kind: str, message: str) -> None:
        self.unseen = self.unseen or _UNREAD
        self._report(of, "error", kind, f"{message} The command will exit.")

    def item(self, item: Item) -> None:
        field, target, prefix = implied_field(item.name), self._target, self._set.prefix
        is_its_own = prefix and field in target.project.declared.fields
        if is_its_own or field in target.passthrough or not may_run(item.branch, target.release):
            return
        if isinstance(self._set, ConfigKeys):
            try:
                self._key(item, is_loaded=self._set.is_loaded)
            except FlagError as error:
                if self._is_for_sglang:
                    self._refuse(item, error.problem.kind, error.problem.message)
        elif self._is_for_sglang or item.name in catalogue.table("fields"):
            self.options.append(Option(item.name, item.value, prefix + item.name, item))

    def _key(self, item: Item, *, is_loaded: bool) -> None:
        """SGLang's loader turns each key into a flag, but for a false switch or an empty list."""
        flag, typed, value = implied_flag(item.name), self._set.prefix + item.name, item.value
        readings, release = self._reader.records(self._reader.full_name(flag)), self._reader.release
        for name, record in readings[:1] if value is not None else ():
            is_switch = record.get("nargs") == 0
            if isinstance(value, Unknown):
                self._add({name: value}, typed, item, Argument(flag, []))
            elif value is not False or not is_switch:
                argument = Argument(flag, [] if value is True and is_switch else _texts(value))
                self._add(self._reader.read(argument), typed, item, argument)
            elif record.get("const") is True and flag not in release.flags_of.get(name, ()):
                self.options.append(Option(name, False, typed, item, flag, (), name in release))
        if is_loaded and "_" in item.name and value is not False and value != []:
            message = f"SGLang's config loader takes only dashes. Write {flag[2:]}."
            self._refuse(item, "invalid", message)

    def words(self, words: Sequence[Word]) -> None:
        texts = [EXPANDED if _ELISION.fullmatch(word.text) else word.text for word in words]
        arguments = split(texts)
        has_model = any(argument.flag in ("--model", "--model-path") for argument in arguments)
        may_be_a_key = False
        for argument in arguments:
            own = words[argument.words.start : argument.words.stop]
            if argument.flag:
                self._argument(argument, own, may_be_a_key)
            elif EXPANDED in "".join(argument.texts):
                may_be_one = len(own) == 1 and not has_model and not own[0].is_spread
                is_the_model = may_be_one and re.search("(?i)model|path", own[0].place.file_text)
                self.unseen = self.unseen or ("" if is_the_model else _HIDDEN)
            may_be_a_key = not argument.texts and is_secret(argument.flag)

    def _argument(self, argument: Argument, words: Sequence[Word], may_be_a_key: bool) -> None:
        flag = argument.flag.replace(f"--{self._set.prefix}", "--", 1)
        if EXPANDED in flag or flag == "--config" or flag in _OF_THE_LAUNCHER:
            reason = _HIDDEN if EXPANDED in flag else f"{flag} may add options"
            self.unseen = self.unseen or reason
            return
        if implied_field(flag) in self._target.passthrough:
            if EXPANDED in "".join(argument.texts):
                self.unseen = self.unseen or _HIDDEN
            return
        if not self._is_for_sglang and not self._is_sglangs(flag, argument, words[0]):
            return
        try:
            self._options(flag, argument, words)
        except FlagError as error:
            self.unseen = self.unseen or _UNREAD
            # The value may be added in a later step, or left out by a manual.
            is_bare = not argument.texts and flag in catalogue.table("flags")
            may_follow = is_bare and self._is_loose and error.problem.kind == "invalid"
            if self._is_for_sglang and not may_be_a_key and not may_follow:
                self._refuse(words[0], error.problem.kind, error.problem.message)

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
        message = f"No SGLang release has the flag {flag}, so the trainer may ignore {typed}."
        self._report(word, "warning", "unknown", f"{message} {advice}")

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
        self._add(values, argument.flag, item, Argument(flag, texts))

    def _value_count(self, texts: list[str], records: list[FlagRecord]) -> int:
        """How many words are the flag's own. Stray literal words stay, to be reported."""
        shapes = {record.get("nargs") for record in records}
        if shapes - {0, None, "?"} or not shapes:
            return len(texts)
        is_expanded = EXPANDED in "".join(texts[:1])
        taken = 0 if shapes == {0} or (shapes <= {0, "?"} and is_expanded) else 1
        has_strays = bool(texts[taken:]) and EXPANDED not in "".join(texts[taken:])
        is_exact = self._is_for_sglang and not self._is_loose
        return len(texts) if has_strays and is_exact else min(taken, len(texts))


def _is_in_no_parser(flag: str) -> bool:
    """It is no abbreviation, and not one of the router's."""
    is_abbreviated = any(known.startswith(flag) for known in catalogue.table("flags"))
    return not is_abbreviated and not flag.startswith("--router-") and not flag.endswith("-")


@lru_cache(maxsize=1024)
def _likely_flag(flag: str) -> str | None:
    return nearest(flag, catalogue.table("flags")) if _is_in_no_parser(flag) else None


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
