"""Reads a set of options, of any form, as one release would."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from ..._base.errors import Problem
from ..._options.translation.argv_in import Argument, FlagError, FlagReader
from ..._releases import Release, catalogue
from ..._releases.catalogue.records import implied_field, implied_flag
from ..branches import Branch
from ..facts import Item, OptionSet, Unknown
from ..findings import Diagnostic, Option, Reading
from .conditions import may_run
from .flags import CommandReader, flag_reader, is_taken_as_typed
from .target import Target

Refusals = list[tuple[Diagnostic, Branch]]


def as_seen_by(option_set: OptionSet, release: Release) -> Release:
    """The release without the options that this form cannot set."""
    if option_set.form == "keywords":
        return release
    if option_set.form == "keys" and option_set.receiver == "sglang":
        return release.in_config_file
    return release.on_command_line


def read_options(option_set: OptionSet, target: Target) -> tuple[Reading, Refusals]:
    release = as_seen_by(option_set, target.release)
    source = release if target.source is target.release else target.source
    reader = flag_reader(source, release)
    if option_set.form == "flags":
        command = CommandReader(option_set, reader, target)
        command.read([word for word in option_set.words if may_run(word.branch, release)])
        options, refused, gap = command.options, command.refused, command.gap
    else:
        options, refused = _items(option_set, reader, target)
        gap = option_set.gap or ("one of its keys cannot be read" if refused else "")
    options = [option for option in options if option.name not in target.passthrough]
    values = {option.name: option.value for option in options}
    return Reading(option_set, release, source, tuple(options), values, gap), refused


def _items(
    option_set: OptionSet, reader: FlagReader, target: Target
) -> tuple[list[Option], Refusals]:
    options: list[Option] = []
    refused: Refusals = []
    is_certain = option_set.receiver == "sglang"
    for item in option_set.items:
        name, typed = item.name, option_set.prefix + item.name
        if implied_field(name) in target.passthrough or not may_run(item.branch, target.release):
            continue
        if option_set.prefix and implied_field(name) in target.project.declared.fields:
            continue
        if option_set.form == "keywords":
            if is_certain or name in catalogue.table("fields"):
                options.append(Option(name, item.value, typed, item))
            continue
        try:
            options += _key(item, typed, reader)
        except FlagError as error:
            if is_certain:
                refused.append((_exit(error.problem, item, option_set), item.branch))
            continue
        if option_set.is_loaded and "_" in name and _becomes_a_flag(item):
            message = f"SGLang's config loader takes only dashes. Write {name.replace('_', '-')}."
            problem = Problem("invalid", (name,), message)
            refused.append((_exit(problem, item, option_set), item.branch))
    return options, refused


def _becomes_a_flag(item: Item) -> bool:
    """The loader skips a switch that is off, and an empty list."""
    return item.value is not False and item.value != []


def _exit(problem: Problem, item: Item, option_set: OptionSet) -> Diagnostic:
    message = f"{problem.message} The command will exit."
    also_at = (option_set.position,)
    return Diagnostic(item.place.position, "error", problem.kind, message, also_at=also_at)


def _key(item: Item, typed: str, reader: FlagReader) -> Iterator[Option]:
    """SGLang's loader turns each key into a flag."""
    flag = implied_flag(item.name)
    readings = reader.records(reader.full_name(flag))
    if item.value is None or not readings:
        return
    name, record = readings[0]
    is_switch = record.get("nargs") == 0
    if isinstance(item.value, Unknown):
        is_stale = not is_taken_as_typed(Argument(flag, []), name, item.value, reader.release)
        yield Option(name, item.value, typed, item, flag, (), is_stale)
    elif item.value is False and is_switch:
        if record.get("const") is True and flag not in reader.release.flags_of.get(name, ()):
            yield Option(name, False, typed, item, flag, (), name in reader.release)
    else:
        argument = Argument(flag, [] if item.value is True and is_switch else _texts(item.value))
        for name, value in reader.read(argument).items():
            is_stale = not is_taken_as_typed(argument, name, value, reader.release)
            yield Option(name, value, typed, item, flag, tuple(argument.texts), is_stale)


def _texts(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [
        json.dumps(each, default=str) if isinstance(each, (dict, bool)) else str(each)
        for each in values
    ]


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
