"""Reads flags, of any release, into options."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from ..._base.errors import Problem
from ..._base.redaction import is_secret, redact
from ..._releases import FlagRecord, Release, catalogue, implied_field
from ..rules.options import FLAGS_WITHOUT_OPTION
from .flag_values import is_flag, parse_values
from .problems import unknown_flag
from .result import Change

_DASHED_KEY = Problem(
    "invalid",
    ("argv",),
    "A key that starts with a dash is read as a flag. Write it with =, as in --api-key=KEY.",
)


class Argument(NamedTuple):
    """A flag as typed, its values, and the positions of its words."""

    flag: str
    texts: list[str]
    words: range = range(0)


class FlagError(Exception):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem


class Parsed(NamedTuple):
    options: dict[str, Any]
    verbatim: dict[str, list[str]]  # the words of each passthrough option
    changes: list[Change]
    problems: list[Problem]


def _invalid(flag: str, reason: str) -> FlagError:
    return FlagError(Problem("invalid", (flag,), f"{flag} is not valid: {reason}."))


def split(argv: Sequence[str]) -> list[Argument]:
    """Words before the first flag come back under the flag ""."""
    starts = [i for i, word in enumerate(argv) if i == 0 or is_flag(word)]
    arguments = []
    for start, end in zip(starts, [*starts[1:], len(argv)], strict=False):
        flag, equals, attached = argv[start].partition("=")
        if is_flag(argv[start]):
            texts = [attached] if equals else []
            texts += argv[start + 1 : end]
            arguments.append(Argument(flag, texts, range(start, end)))
        else:
            arguments.append(Argument("", list(argv[start:end]), range(start, end)))
    return arguments


class FlagReader:
    """`source` decides what an abbreviated flag means, and a flag whose meaning changed."""

    def __init__(self, source: Release, release: Release) -> None:
        self.source, self.release = source, release
        self.full_name, self.records = cache(self._full_name), cache(self._records)

    def _full_name(self, flag: str) -> str:
        own = self.source.table("flags")
        everywhere = (own, self.release.table("flags"), catalogue.table("flags"))
        if any(flag in flags for flags in everywhere):
            return flag
        if not flag.startswith("--") or flag == "--":
            raise FlagError(unknown_flag(flag, self.release))
        for flags in everywhere:
            matches = sorted(name for name in flags if name.startswith(flag))
            if len({own.get(name, {}).get("field", implied_field(name)) for name in matches}) > 1:
                raise _invalid(flag, f"it could mean {', '.join(matches[:6])}; write it in full")
            if matches:
                return matches[0]
        raise FlagError(unknown_flag(flag, self.release))

    def _records(self, flag: str) -> list[tuple[str, FlagRecord]]:
        """Each way to read a full flag, likeliest first, with the option that it sets."""
        own = self.source.table("flags").get(flag)
        others = [self.release.table("flags").get(flag), *catalogue.history("flags", flag)[::-1]]
        # An old flag is read as the old option, so that it means what that keyword means.
        field = implied_field(flag)
        was_option = field in catalogue.table("fields")
        readings = []
        for record in (own, *others):
            if record is None or record.get("use") not in (None, "deprecated"):
                continue
            selects = isinstance(record.get("const"), str)  # an old switch kept as an alias
            as_written = "use" not in record or (selects and self.source is not self.release)
            if not was_option or (record is own and as_written):
                readings.append((record.get("field", field), record))
            elif not selects:
                readings.append((field, record))
        return readings

    def read(self, argument: Argument) -> dict[str, Any]:
        if not argument.flag:
            message = "The first argument is not a flag. Pass only flags, as in --model-path NAME."
            raise FlagError(Problem("invalid", ("argv",), message))
        flag = self.full_name(argument.flag)
        if flag in FLAGS_WITHOUT_OPTION:
            meanings = FLAGS_WITHOUT_OPTION[flag]
            if " ".join(argument.texts) not in meanings:
                raise _invalid(flag, f"it takes {' or '.join(meanings) or 'no value'}")
            return dict(meanings[" ".join(argument.texts)])
        reasons = []
        for field, record in self.records(flag):
            try:
                return {field: parse_values(record, argument.texts)}
            except ValueError as error:
                reasons.append(str(error))
        raise _invalid(flag, reasons[0] if reasons else "it sets no option, so remove it")

    def repeats(self, argument: Argument) -> bool:
        return "repeats" in self.source.table("flags").get(self.full_name(argument.flag), {})


def read_arguments(
    arguments: Iterable[Argument], reader: FlagReader, passthrough: frozenset[str]
) -> Parsed:
    parsed = Parsed(options={}, verbatim={}, changes=[], problems=[])
    follows_bare_secret = False
    for argument in arguments:
        name = implied_field(argument.flag)
        may_be_a_key = follows_bare_secret
        follows_bare_secret = not argument.texts and is_secret(name)
        if name in passthrough:
            _pass_through(parsed, argument, reader)
            continue
        try:
            options = reader.read(argument)
        except FlagError as error:
            parsed.problems.append(_DASHED_KEY if may_be_a_key else error.problem)
            continue
        for field, value in options.items():
            earlier = parsed.options.get(field, value)
            if field in parsed.options and reader.repeats(argument):
                value = [*earlier, value] if isinstance(earlier, list) else [earlier, value]
            elif earlier is not value and earlier != value:
                reason = "a later flag overrides it, as it does in SGLang"
                overridden = redact({field: earlier}, passthrough)
                parsed.changes.append(Change(overridden, {}, "dropped", exact=True, reason=reason))
            parsed.options[field] = value
    return parsed


def _pass_through(parsed: Parsed, argument: Argument, reader: FlagReader) -> None:
    name, texts = implied_field(argument.flag), argument.texts
    attached = len(texts) == 1 and is_flag(texts[0])
    words = [f"{argument.flag}={texts[0]}"] if attached else [argument.flag, *texts]
    parsed.verbatim.setdefault(name, []).extend(words)
    try:
        parsed.options[name] = parse_values(reader.release.table("flags")[argument.flag], texts)
    except (KeyError, ValueError):  # only the patched build knows its type
        if not texts:
            parsed.options[name] = True
        else:
            parsed.options[name] = texts[0] if len(texts) == 1 else texts
