"""`diff`: what breaks between two releases."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Mapping

from .._options import Change, default_changes, for_command_line
from .._options.rules import RULES, SETTINGS, Context, RefusedError, setting_of
from .._options.rules.graphs import ALL_OFF, all_off_stops_prefill
from .._releases import Release, get_release, routes
from .._releases.routes import Route
from .common import Commands
from .explain import advice, unsupported


def declare(commands: Commands) -> None:
    command = commands.add_parser(
        "diff",
        help="list what breaks between two releases",
        description="List the options, flags, values, variables, routes and request fields that V1 "
        "has and V2 lacks. Also list changed defaults and meanings, and the routes that now need "
        "the admin key. The exit status is 0 even if something differs.",
    )
    command.add_argument("old", metavar="V1", help="the release that you use now")
    command.add_argument("new", metavar="V2", help="the release that you want to move to")
    command.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    old, new = get_release(arguments.old), get_release(arguments.new)
    sections = {title: lines for title, lines in differences(old, new).items() if lines}
    print(f"From {old} to {new.version}{'' if sections else ': nothing breaks.'}")
    for title, lines in sections.items():
        print(f"\n{title} ({len(lines)})", *(f"  {line}" for line in lines), sep="\n")
    return 0


def differences(old: Release, new: Release) -> dict[str, list[str]]:
    """What works on `old` and does not, or means something else, on `new`."""
    working = {flag for flags in new.flags_of.values() for flag in flags}
    unread = [name for name in old.table("variables") if old.reads(name) and not new.reads(name)]
    return {
        "Options removed": [
            f"{name}: {advice(name, new)}" for name in old.fields if name not in new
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
            f"{name}: {advice(name, new) if name in RULES else 'no known replacement'}"
            for name in unread
        ],
        **_route_differences(old.basis, new.basis),
    }


def _route_differences(old: str, new: str) -> dict[str, list[str]]:
    before, after = routes.routes_of(old), routes.routes_of(new)
    kept = [path for path in before if path in after]
    return {
        "Routes removed": [
            path + (f": use {routes.REPLACEMENTS[path]}" if path in routes.REPLACEMENTS else "")
            for path in before
            if path not in after
        ],
        "Routes that now need admin_api_key": routes.newly_locked(old, new),
        "Routes changed": list(_changed_routes(before, after)),
        "Request fields removed": [
            f"{path}: {', '.join(gone)}"
            for path in kept
            if (gone := [name for name in before[path].fields if name not in after[path].fields])
        ],
    }


def _value_advice(name: str, value: object, old: Release, new: Release) -> str:
    try:
        context = Context(new, source=old, options={name: value}, env={})
        written = setting_of(name).translate({name: value}, context)
    except RefusedError as refused:
        return unsupported(refused.reason)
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


def _changed_routes(before: Mapping[str, Route], after: Mapping[str, Route]) -> Iterator[str]:
    for path, route in before.items():
        if path in after and (gone := [m for m in route.methods if m not in after[path].methods]):
            yield f"{path}: no longer accepts {', '.join(gone)}"
    begin = "/begin_weight_update"
    if begin in after and begin not in before:
        for path in ("/update_weights_from_tensor", "/update_weights_from_distributed"):
            yield f"{path}: answers 400 outside {begin}; use {routes.REPLACEMENTS[begin]}"
