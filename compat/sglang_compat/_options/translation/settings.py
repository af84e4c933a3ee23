"""The heart of translation: hand each input to its setting and collect what comes back."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ..._base.errors import Problem
from ..._base.redaction import redact
from ..._releases import Release
from ..rules import RULES, setting_of
from ..rules.graphs import SWITCHES
from ..rules.kept import kept_by_options
from ..rules.options import OLD_BEHAVIOUR
from ..rules.prefill_obstacles import MEMORY_SAVER
from ..rules.redefined import ADMIN_KEY
from ..rules.setting import NOTHING, Context, RefusedError, Replacement, Setting, Values
from .problems import describe
from .result import Change, ChangeKind

_NO_INPUT = ""


class Outcome(NamedTuple):
    values: dict[str, object]  # options and variables together, in the order of the input
    changes: list[Change]
    problems: list[Problem]


def translate_settings(context: Context) -> Outcome:
    inputs = {**(context.options or {}), **(context.env or {})}
    outcome = Outcome({}, [], [])
    replaced: dict[str, Values] = {}
    needs: list[tuple[Values, Replacement]] = []
    for setting, given in _grouped(inputs, context).items():
        try:
            written = setting.translate(given, context)
        except RefusedError as refused:
            outcome.problems.append(describe(refused, setting, given, context))
            continue
        if written.values is given and written.exact:
            continue
        if written.needs:
            needs.append((given, written))
        outcome.changes.extend(_changes(given, written))
        for name in given:
            replaced[name] = {}
        # The output takes the place of the first input. Without any input, it goes last.
        replaced[next(iter(given), _NO_INPUT)] = written.values
    for name, value in inputs.items():
        if name in replaced:
            outcome.values.update(replaced[name])
        else:
            outcome.values[name] = value
    outcome.values.update(replaced.get(_NO_INPUT, ()))
    for needing, written in needs:
        _add_needs(outcome, needing, written, context.release)
    if context.options is not None and context.source is not context.release:
        pin(outcome, kept_by_options(context))
    outcome.changes.sort(key=lambda change: (sorted(change.old), sorted(change.new)))
    return outcome


def pin(outcome: Outcome, kept: Iterable[Replacement]) -> None:
    for written in kept:
        current = {n: outcome.values[n] for n in written.values if n in outcome.values}
        outcome.changes.extend(_changes(current, written))
        outcome.values.update(written.values)


def _grouped(inputs: Values, context: Context) -> dict[Setting, dict[str, object]]:
    release = context.release
    fields, choices = release.fields, release.choices
    groups: dict[Setting, dict[str, object]] = {}
    for name, value in inputs.items():
        needs_no_rule = name not in RULES and name in fields and name not in choices
        if value is None or not needs_no_rule:
            groups.setdefault(setting_of(name), {})[name] = value
    if context.options is not None and (context.source is not release or MEMORY_SAVER in inputs):
        groups.setdefault(SWITCHES, {})  # it may have to be pinned when it is omitted
    for setting in [setting for setting in groups if setting.absorbs]:
        for absorbed in setting.absorbs:
            groups[setting].update(groups.pop(absorbed, NOTHING))
    return groups


def identical(first: object, second: object) -> bool:
    return first is second or (type(first) is type(second) and first == second)


def _changes(given: Values, written: Replacement) -> list[Change]:
    old, new = {}, {**written.values, **written.needs}
    for name in sorted(given):
        if name in new and identical(new[name], given[name]):
            del new[name]
        else:
            old[name] = given[name]
    if not old and not new:
        if written.exact:
            return []
        old = new = dict(sorted(given.items()))
    kind: ChangeKind = "rewritten" if new else "dropped"
    if written.pinned:
        kind = "pinned"
    return [Change(redact(old), redact(new), kind, exact=written.exact, reason=written.reason)]


def _add_needs(outcome: Outcome, given: Values, written: Replacement, release: Release) -> None:
    for name, needed in written.needs.items():
        current = outcome.values.get(name)
        if name in release and current in (None, needed, release.fields[name].default):
            outcome.values[name] = needed
            if current not in (None, needed):
                old, new = {name: current}, {name: needed}
                change = Change(old, new, "rewritten", exact=False, reason=written.reason)
                outcome.changes.append(change)
        else:
            message = f"On {release}, {' and '.join(given)} needs {name}={needed!r}. Set that too."
            outcome.problems.append(Problem("unsupported", tuple(sorted(given)), message))


def changed_defaults(context: Context, written: Values) -> list[Change]:
    """The defaults that differ from the source's, among the settings that were left to them."""
    names_set = {*(context.options or ()), *(context.env or ()), *written}
    found = default_changes(context.source, context.release)
    if reason := ADMIN_KEY.change_of_meaning(context.source, context.release):
        unset = dict.fromkeys(ADMIN_KEY.names)
        change = Change(unset, unset, "default_changed", exact=True, reason=reason)
        found = [*found, (ADMIN_KEY.names, change)]
    # The changes are cached, so each caller gets copies.
    return [
        Change(dict(old), dict(new), kind, exact, reason)
        for names, (old, new, kind, exact, reason) in found
        if names_set.isdisjoint(names)
    ]


@lru_cache(maxsize=256)
def default_changes(source: Release, release: Release) -> list[tuple[tuple[str, ...], Change]]:
    differing = (n for n, field in source.fields.items() if release.fields.get(n) != field)
    found = []
    for setting in dict.fromkeys(map(setting_of, differing)):
        old = list(setting.default_on(source).values())
        new = list(setting.default_on(release).values())
        if old and new and old != new:
            before, after = _default(setting, source), _default(setting, release)
            reason = f"it differs between {source} and {release}; set it to keep the old value"
            change = Change(before, after, "default_changed", exact=True, reason=reason)
            found.append((setting.names, change))
    for setting in OLD_BEHAVIOUR:
        (name,) = setting.names
        if (name in source) != (name in release):
            before, after = (
                {name: each.fields[name].default if name in each else setting.built_in[0]}
                for each in (source, release)
            )
            reason = f"only one of {source} and {release} has this option"
            change = Change(before, after, "default_changed", exact=True, reason=reason)
            found.append((setting.names, change))
    return found


def _default(setting: Setting, release: Release) -> Values:
    return {
        name: release.fields[name].default if name in release else value
        for name, value in setting.default_on(release).items()
    }
