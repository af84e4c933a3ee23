"""SGLang's flags, of every release, in a framework's own argparse parser."""

from __future__ import annotations

import argparse
import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .._errors import CompatError, NotInstalledError, Problem, error_for, refusal
from .._releases import Release, ReleaseLike, catalogue, get_release
from .._releases.records import implied_field
from .._rules import setting_of
from .._rules.options import FLAGS_WITHOUT_OPTION
from .._rules.scalar import Scalar
from .._translation.argv_in import FlagReader
from .._translation.inputs import as_words
from .._translation.merging import laid_over, release_meant
from .typed_flags import Typed, TypedFlags


def add_arguments(
    parser: argparse.ArgumentParser,
    *,
    prefix: str = "",
    written_for: ReleaseLike | None = None,
    skip: Iterable[str] = (),
) -> None:
    """Add every release's flags. The namespace gets the `ServerArgs` fields of `written_for`.

    `prefix="sglang-"` gives `--sglang-tp-size` and `sglang_tp_size`. Add the parser's own flags
    first: they win over these, as do the options and flags named in `skip`.
    """
    if not isinstance(parser, argparse.ArgumentParser):
        message = f"add_arguments takes an ArgumentParser, not {type(parser).__name__}."
        raise refusal("invalid", "parser", message)
    if parser.get_default(_record_name(prefix)) is not None:
        message = f"This parser has SGLang's flags with the prefix {prefix!r} already."
        raise refusal("conflict", "prefix", message)
    source = release_meant(written_for)
    reader = FlagReader(source, _installed_or(source))
    flags = sorted(
        {*catalogue.table("flags"), *source.table("flags"), *reader.release.table("flags")}
    )
    skipped = _skipped(parser, prefix, skip, reader, flags)
    defaults = {name: value for name, value in _defaults(source).items() if name not in skipped}
    state = _State(prefix, TypedFlags(reader), defaults)
    group = parser.add_argument_group(f"options of {source}")
    for flag in flags:
        options = _options_set_by(flag, reader)
        if skipped.isdisjoint(options):
            shown = any(flag in source.flags_of.get(option, ()) for option in options)
            default = f"default: {defaults.get(options[0])!r}".replace("%", "%%")
            group.add_argument(
                f"--{prefix}{flag.removeprefix('--')}",
                action=_Flag,
                dest=argparse.SUPPRESS,
                nargs=_word_count(flag, reader),
                metavar="VALUE",
                help=default if shown else argparse.SUPPRESS,
                flag=flag,
                state=state,
            )
    version = None if written_for is None else str(source.version)
    record = {"written_for": version, "skipped": sorted(skipped), "typed": []}
    attributes = {_attribute(prefix, name): value for name, value in defaults.items()}
    parser.set_defaults(**copy.deepcopy(attributes), **{_record_name(prefix): record})
    _report_errors_at_the_end(parser, prefix)


def from_arguments(namespace: Any, *, prefix: str = "") -> dict[str, Any]:
    """The options that were typed, or assigned since. No untouched default is among them."""
    record = getattr(namespace, _record_name(prefix), None)
    if record is None:
        message = (
            f"This namespace has no SGLang flags with the prefix {prefix!r}. "
            "Call add_arguments on its parser, with the same prefix."
        )
        raise refusal("invalid", "prefix", message)
    if record.get("problems"):
        raise error_for(
            Problem(kind, tuple(names), text) for kind, names, text in record["problems"]
        )
    source = release_meant(record["written_for"])
    defaults = {n: v for n, v in _defaults(source).items() if n not in record["skipped"]}
    assigned = _differing(namespace, prefix, {**defaults, **record.get("shown", {})})
    return laid_over(copy.deepcopy(record.get("options", {})), assigned, source)


class _State:
    """Brings a namespace up to date. Its record is plain data, so it pickles and prints."""

    def __init__(self, prefix: str, typed: TypedFlags, defaults: Mapping[str, Any]) -> None:
        self._prefix, self._typed, self._defaults = prefix, typed, defaults

    def add(self, namespace: argparse.Namespace, typed: Typed) -> None:
        name = _record_name(self._prefix)
        record = dict(getattr(namespace, name))
        # What the framework set before any flag was read, with set_defaults or a namespace.
        record.setdefault("preset", _differing(namespace, self._prefix, self._defaults))
        record["typed"] = [*record["typed"], list(typed)]
        setattr(namespace, name, record)
        try:
            flags = [Typed(*entry) for entry in record["typed"]]
            options, view = self._typed.read(flags, record["preset"])
        except CompatError as error:  # a later flag may still settle it
            record["problems"] = [[p.kind, list(p.names), p.message] for p in error.problems]
            return
        shown = {option: value for option, value in view.items() if option in self._defaults}
        for option in (*record["preset"], *record.get("shown", ()), *shown):
            value = shown.get(option, self._defaults[option])
            setattr(namespace, _attribute(self._prefix, option), copy.deepcopy(value))
        record.update(options=options, shown=shown, problems=[])


class _Flag(argparse.Action):
    def __init__(self, *args: Any, flag: str, state: _State, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._flag, self._state = flag, state

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        texts = [] if values is None else [values] if isinstance(values, str) else list(values)
        self._state.add(namespace, Typed(option_string, self._flag, texts))


def _report_errors_at_the_end(parser: argparse.ArgumentParser, prefix: str) -> None:
    """Argparse has no hook for the end of parsing, and only then is a conflict certain."""
    parse = parser.parse_known_args

    def parse_known_args(args: Any = None, namespace: Any = None) -> Any:
        parsed, rest = parse(args, namespace)
        problems = getattr(parsed, _record_name(prefix), {}).get("problems")
        if problems:
            message = " ".join(text for *_, text in problems)
            if not parser.exit_on_error:
                raise argparse.ArgumentError(None, message)
            parser.error(message)
        return parsed, rest

    parser.parse_known_args = parse_known_args  # type: ignore[method-assign]


def _installed_or(source: Release) -> Release:
    try:
        return get_release()
    except NotInstalledError:
        return source


def _defaults(source: Release) -> dict[str, Any]:
    return {name: None if f.default is ... else f.default for name, f in source.fields.items()}


def _attribute(prefix: str, option: str) -> str:
    return prefix.replace("-", "_") + option


def _record_name(prefix: str) -> str:
    """It must not start with the prefix, since frameworks collect the attributes that do."""
    return f"_typed_{_attribute(prefix, 'flags')}"


def _differing(namespace: Any, prefix: str, expected: Mapping[str, Any]) -> dict[str, Any]:
    held = {n: getattr(namespace, _attribute(prefix, n), value) for n, value in expected.items()}
    return {name: value for name, value in held.items() if value != expected[name]}


def _options_set_by(flag: str, reader: FlagReader) -> list[str]:
    if flag in FLAGS_WITHOUT_OPTION:
        return [option for meaning in FLAGS_WITHOUT_OPTION[flag].values() for option in meaning]
    return [option for option, _ in reader.records(flag)] or [implied_field(flag)]


def _word_count(flag: str, reader: FlagReader) -> Any:
    records = [record for _, record in reader.records(flag)] or catalogue.history("flags", flag)
    counts = {record.get("nargs") for record in records}
    return counts.pop() if len(counts) == 1 else "*"


def _skipped(
    parser: argparse.ArgumentParser,
    prefix: str,
    skip: Iterable[str],
    reader: FlagReader,
    flags: Sequence[str],
) -> set[str]:
    """The options that are the framework's, with their plain renames."""
    named = set(map(implied_field, [skip] if isinstance(skip, str) else as_words("skip", skip)))
    destinations = {action.dest for action in parser._actions}
    skipped = {
        n for n in reader.source.fields if n in named or _attribute(prefix, n) in destinations
    }
    for flag in flags:
        options = _options_set_by(flag, reader)
        is_own = f"--{prefix}{flag.removeprefix('--')}" in parser._option_string_actions
        if is_own or not named.isdisjoint((implied_field(flag), *options)):
            skipped.update(options)
    settings = [setting for setting in map(setting_of, skipped) if isinstance(setting, Scalar)]
    return skipped | {name for setting in settings for name in setting.names}
