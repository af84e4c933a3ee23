"""SGLang's flags, of every release, in a framework's own argparse parser."""

from __future__ import annotations

import argparse
import copy
from collections.abc import Iterable, Sequence
from types import MethodType
from typing import Any

from .._base.errors import CompatError, NotInstalledError, refusal, warn
from .._options import FlagReader, as_words
from .._options.rules import FLAGS_WITHOUT_OPTION, SingleValue, Switch, setting_of
from .._options.translation.merging import release_meant
from .._releases import (
    Release,
    ReleaseLike,
    catalogue,
    changes,
    get_release,
    implied_field,
    long_names,
)
from .namespace import add_flag, attribute, defaults_of, pending_problems, record_name
from .typed_flags import Typed, TypedFlags


def add_arguments(
    parser: argparse.ArgumentParser,
    *,
    prefix: str = "",
    written_for: ReleaseLike | None = None,
    skip: Iterable[str] = (),
) -> None:
    """Adds the flags of every release, and of the installed build, to an `ArgumentParser`.

    Add your own flags first, because they win over SGLang's. A bad value or a conflict is an
    ordinary argparse error. If the parser is used through `parents=`, `from_arguments` raises it.

    The namespace can be pickled. It has an attribute for each `ServerArgs` field of `written_for`,
    with that release's default or the translated value of what was typed. Up to 0.5.13.post1 it
    also has the long names that SGLang's parser set, such as `data_parallel_size`.

    Args:
        prefix: `"sglang-"` gives the flag `--sglang-tp-size` and the attribute `sglang_tp_size`.
        written_for: The release whose names your code uses, and whose flags `--help` shows.
            Default: the installed one, or else the newest.
        skip: Options or flags that your program sets itself. They get no attribute, under any of
            their names. A flag or a config file that still sets one is an error.
    """
    if not isinstance(parser, argparse.ArgumentParser):
        message = f"add_arguments takes an ArgumentParser, not {type(parser).__name__}."
        raise refusal("invalid", "parser", message)
    if not isinstance(prefix, str) or prefix.startswith("-"):
        message = "prefix must be a string that does not start with a dash, such as 'sglang-'."
        raise refusal("invalid", "prefix", message)
    if parser.get_default(record_name(prefix)) is not None:
        message = f"This parser already has SGLang's flags with the prefix {prefix!r}."
        raise refusal("conflict", "prefix", message)
    source = release_meant(written_for)
    reader = FlagReader(source, _installed_or(source))
    flags = sorted(catalogue.table("flags").keys() | reader.release.table("flags").keys())
    skipped = _skipped(parser, prefix, skip, reader, flags)
    defaults, typed_flags = defaults_of(source, skipped), TypedFlags(reader, skipped)
    group = parser.add_argument_group(f"options of {source}")
    for flag in flags:
        options, spelling = _options_set_by(flag, reader), _prefixed(prefix, flag)
        is_skipped = not skipped.isdisjoint(options)
        # Argparse would take a skipped flag for the start of a longer one, so that is refused.
        if is_skipped and not any(other != flag and other.startswith(flag) for other in flags):
            continue
        if spelling in parser._option_string_actions:
            continue
        is_shown = not is_skipped and any(flag in source.flags_of.get(n, ()) for n in options)
        default = f"default: {defaults.get(options[0])!r}".replace("%", "%%")
        group.add_argument(
            spelling,
            action=_Flag,
            dest=argparse.SUPPRESS,
            nargs=_word_count(flag, reader),
            metavar="VALUE",
            help=default if is_shown else argparse.SUPPRESS,
            flag=flag,
            prefix=prefix,
            flags=typed_flags,
        )
    version = None if written_for is None else str(source.version)
    aliases = _long_names(parser, prefix, skipped)
    record = {
        "written_for": version,
        "skipped": sorted(skipped),
        "long_names": aliases,
        "typed": [],
    }
    if source.has(changes.PARSER_KEEPS_LONG_NAMES):
        defaults |= {alias: defaults[name] for alias, name in aliases.items() if name in defaults}
    attributes = {attribute(prefix, name): value for name, value in defaults.items()}
    ours = {**copy.deepcopy(attributes), record_name(prefix): record}
    parser.set_defaults(**{n: value for n, value in ours.items() if n not in parser._defaults})
    parser.parse_known_args = MethodType(_parse_known_args, parser)  # type: ignore[method-assign]


class _Flag(argparse.Action):
    def __init__(
        self, *args: Any, flag: str, prefix: str, flags: TypedFlags, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._flag, self._prefix, self._flags = flag, prefix, flags

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[str] | None,
        option_string: str | None = None,
    ) -> None:
        if _subcommand_has(parser, record_name(self._prefix)):
            # Argparse would overwrite what was typed here with the subcommand's defaults.
            raise argparse.ArgumentError(None, f"put {option_string} after the subcommand")
        texts = [values] if isinstance(values, str) else list(values or ())
        try:
            add_flag(
                namespace, self._prefix, Typed(str(option_string), self._flag, texts), self._flags
            )
        except CompatError as error:
            raise argparse.ArgumentError(None, str(error)) from None


def _subcommand_has(parser: argparse.ArgumentParser, default: str) -> bool:
    return any(
        default in subcommand._defaults or _subcommand_has(subcommand, default)
        for action in parser._actions
        if isinstance(action, argparse._SubParsersAction)
        for subcommand in action.choices.values()
    )


def _parse_known_args(
    parser: argparse.ArgumentParser,
    args: Sequence[str] | None = None,
    namespace: argparse.Namespace | None = None,
) -> tuple[object, list[str]]:
    """Argparse has no hook for the end of parsing, and only then is a conflict certain."""
    parsed, rest = type(parser).parse_known_args(parser, args, namespace)
    if message := " ".join(pending_problems(parsed)):
        if not parser.exit_on_error:
            raise argparse.ArgumentError(None, message)
        parser.error(message)
    return parsed, rest


def _prefixed(prefix: str, flag: str) -> str:
    return f"--{prefix}{flag.removeprefix('--')}"


def _installed_or(source: Release) -> Release:
    try:
        return get_release()
    except NotInstalledError:
        return source


def _options_set_by(flag: str, reader: FlagReader) -> list[str]:
    if flag in FLAGS_WITHOUT_OPTION:
        return [option for meaning in FLAGS_WITHOUT_OPTION[flag].values() for option in meaning]
    return [option for option, _ in reader.records(flag)] or [implied_field(flag)]


def _word_count(flag: str, reader: FlagReader) -> int | str | None:
    """The likeliest reading's. A switch that took any number would swallow a positional."""
    records = [record for _, record in reader.records(flag)] or catalogue.history("flags", flag)
    return records[0].get("nargs") if records else "*"


def _skipped(
    parser: argparse.ArgumentParser,
    prefix: str,
    skip: Iterable[str],
    reader: FlagReader,
    flags: Sequence[str],
) -> set[str]:
    """The options that are the framework's, with their other spellings."""
    named = set(map(implied_field, [skip] if isinstance(skip, str) else as_words("skip", skip)))
    fields = catalogue.table("fields").keys() | reader.release.fields.keys()
    if unknown := named - fields - set(map(implied_field, flags)):
        names = ", ".join(sorted(unknown))
        warn(f"skip lists {names}, which SGLang does not have. Write names without the prefix.")
    destinations = {action.dest for action in parser._actions}
    skipped = {name for name in fields if name in named or attribute(prefix, name) in destinations}
    for flag in flags:
        name = implied_field(flag)
        if name in named or _prefixed(prefix, flag) in parser._option_string_actions:
            selects = _selects_one_value(name) or flag in FLAGS_WITHOUT_OPTION
            skipped.update([name] if selects else _options_set_by(flag, reader))
    whole = (setting_of(name) for name in skipped if not _selects_one_value(name))
    return skipped | {
        n for setting in whole if isinstance(setting, SingleValue) for n in setting.names
    }


def _long_names(parser: argparse.ArgumentParser, prefix: str, skipped: set[str]) -> dict[str, str]:
    """Those that are not the framework's."""
    destinations = {action.dest for action in parser._actions}
    return {
        long_name: name
        for long_name, name in long_names().items()
        if name not in skipped and attribute(prefix, long_name) not in destinations
    }


def _selects_one_value(name: str) -> bool:
    """An old switch for one backend does not stand for the option that chooses among all."""
    setting = setting_of(name)
    return isinstance(setting, SingleValue) and isinstance(setting.spellings[name], Switch)
