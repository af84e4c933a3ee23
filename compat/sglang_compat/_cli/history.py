"""What the catalogue and the rules know about one name, or about two releases."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._base.errors import error_for
from .._base.redaction import show
from .._base.suggestions import in_no_release, nearest
from .._options.rules import RULES, SETTINGS, setting_of
from .._options.rules.graphs import ALL_OFF, SWITCHES, all_off_stops_prefill
from .._options.rules.setting import Context, RefusedError, Setting, is_variable
from .._options.rules.single_value import SingleValue
from .._options.rules.variables import OUTPUT_ONLY
from .._options.translation.argv_in import FlagError, FlagReader
from .._options.translation.argv_out import for_command_line
from .._options.translation.problems import unknown_option
from .._options.translation.result import Change
from .._options.translation.settings import default_changes
from .._releases import Release, catalogue
from .._releases.catalogue.records import FlagRecord, implied_field
from .._releases.named import catalogued, every_release
from .route_history import explain_route, route_differences, state_lines


def _field_state(name: str, release: Release) -> str:
    if name not in release:
        has_successor = successors(setting_of(name), release)
        return f"not available; {_advice(name, release)}" if has_successor else "not available"
    default, kind = release.fields[name]
    flags = ", ".join(release.flags_of.get(name, ())) or "no flag"
    return f"{kind}, {'no fixed default' if default is ... else f'default {default!r}'}; {flags}"


def _variable_state(name: str, release: Release) -> str:
    rule = setting_of(name)
    spelling = rule.spellings.get(name) if isinstance(rule, SingleValue) else None
    if release.reads(name) and (spelling is None or spelling.works_on(release)):
        return "read at import" if release.variable(name)["read"] == "import" else "read"
    others = [other for other in successors(rule, release) if other != name]
    state = "SGLang fails at start-up" if release.rejects(name) else "not read"
    return f"{state}; see {', '.join(others)}" if others else state


def _flag_state(record: FlagRecord | None) -> str:
    if record is None:
        return "not available"
    words = {
        None: "works",
        "deprecated": "deprecated alias",
        "ignored": "ignored",
        "rejected": "SGLang exits with an error",
    }
    return words[record.get("use")] + (f" for {record['field']}" if "field" in record else "")


def successors(setting: Setting, release: Release) -> list[str]:
    """The names under which the release has the setting."""
    if isinstance(setting, SingleValue):
        return [name for name, spelling in setting.spellings.items() if spelling.works_on(release)]
    return [n for n in setting.names if (release.reads(n) if is_variable(n) else n in release)]


def explain(name: str) -> Iterator[str]:
    if name.startswith("/"):
        yield from explain_route(name)
        return
    newest = every_release()[-1]
    if name.startswith("-") or (not is_variable(name) and name not in catalogue.table("fields")):
        reader = FlagReader(newest, newest)
        try:
            flag = reader.full_name("--" + name.lstrip("-").replace("_", "-"))
        except FlagError as error:
            problem = error.problem if name.startswith("-") else unknown_option(name, newest)
            raise error_for([problem]) from None
        yield f"Flag {flag}"
        yield from state_lines(lambda v: _flag_state(catalogue.snapshot("flags", v).get(flag)))
        name = next((field for field, _ in reader.records(flag)), implied_field(flag))
        if name not in catalogue.table("fields"):
            return
    if is_variable(name):
        yield from _explain_variable(name)
    else:
        yield f"Option {name}"
        yield from state_lines(lambda version: _field_state(name, catalogued(version)))
        for key in catalogue.table("choices"):
            if key.startswith(f"{name}="):
                releases = catalogue.spans(catalogue.releases_with("choices", key))
                yield f"  value {key.partition('=')[2]}: {releases}"
    if name in RULES and RULES[name].summary:
        yield f"Rule: {RULES[name].summary}"


def _explain_variable(name: str) -> Iterator[str]:
    known = catalogue.table("variables").keys() | {n for n in RULES if is_variable(n)}
    if known.isdisjoint((name, name.replace("SGL_", "SGLANG_", 1))):
        raise error_for([in_no_release("variable", name, nearest(name, known))])
    yield f"Variable {name}"
    yield from state_lines(lambda version: _variable_state(name, catalogued(version)))
    if name in OUTPUT_ONLY:
        yield f"Rule: SGLang overwrites it from the option {OUTPUT_ONLY[name]}, so set the option"


def _advice(name: str, release: Release) -> str:
    setting = setting_of(name)
    others = [other for other in successors(setting, release) if other != name]
    if setting is SWITCHES:  # it has too many spellings for a list of them to help
        return "; ".join(f"for {on}, {_switch_advice(name, on, release)}" for on in (True, False))
    if others:
        return f"use {', '.join(others)}"
    if isinstance(setting, SingleValue) and setting.no_op:
        return f"remove it: {setting.summary}"
    return _unsupported(setting.summary)


def _unsupported(reason: str) -> str:
    return f"unsupported: {reason}" if reason else "unsupported"


def _switch_advice(name: str, on: bool, release: Release) -> str:
    try:
        context = Context(release, source=release, options={name: on}, env=None)
        written = SWITCHES.translate({name: on}, context)
    except RefusedError:
        return "unsupported"
    return f"use {show(written.values)}" if written.values else "remove it"


def _value_advice(name: str, value: Any, old: Release, new: Release) -> str:
    try:
        context = Context(new, source=old, options={name: value}, env={})
        written = setting_of(name).translate({name: value}, context)
    except RefusedError as refused:
        return _unsupported(refused.reason)
    return f"use {written.values[name]}" if name in written.values else "remove it"


def _flag_advice(name: str, release: Release) -> str:
    """For a flag that is gone although its option is not."""
    if name in release.flags_of:
        return f"use {release.flags_of[name][0]}"
    if "bool" not in release.fields[name].type:
        return "pass it as a keyword argument"
    values, _, problems = for_command_line({name: True}, release)
    flags = [release.flags_of[option][0] for option in values if option in release.flags_of]
    if problems or name in values:
        return "pass it as a keyword argument"
    return f"use {' '.join(flags)}" if flags else "remove it"


def _sides(change: Change) -> str:
    pairs = (*change.old.items(), *change.new.items())
    return " -> ".join(f"{name}={value!r}" for name, value in pairs)


def _changed_meanings(old: Release, new: Release) -> Iterator[str]:
    if all_off_stops_prefill(old) != all_off_stops_prefill(new):
        effect = "also turns off" if all_off_stops_prefill(new) else "no longer turns off"
        yield f"{ALL_OFF}: it {effect} prefill graphs"
    for setting in SETTINGS:
        name = setting.names[0]
        if name in new and (change := setting.change_of_meaning(old, new)):
            yield f"{name}: {change}"


def differences(old: Release, new: Release) -> dict[str, list[str]]:
    """What works on `old` and does not, or means something else, on `new`."""
    working = {flag for flags in new.flags_of.values() for flag in flags}
    unread = [name for name in old.table("variables") if old.reads(name) and not new.reads(name)]
    return {
        "Options removed": [
            f"{name}: {_advice(name, new)}" for name in old.fields if name not in new
        ],
        "Flags removed from options that remain": [
            f"{flag}: {_flag_advice(name, new)}"
            for name, flags in old.flags_of.items()
            for flag in flags
            if flag not in working and name in new
        ],
        "Values removed": [
            f"{name}={value}: {_value_advice(name, value, old, new)}"
            for name, values in old.choices.items()
            for value in sorted(values - new.choices.get(name, values))
        ],
        "Defaults changed": [_sides(change) for _, change in default_changes(old, new)],
        "Meanings changed": list(_changed_meanings(old, new)),
        "Variables no longer read": [
            f"{name}: {_advice(name, new) if name in RULES else 'no known replacement'}"
            for name in unread
        ],
        **route_differences(old.basis, new.basis),
    }
