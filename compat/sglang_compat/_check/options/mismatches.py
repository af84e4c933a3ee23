"""Runs the translation rules on values of which some are unknown.

Each unknown is tried with several samples. Only what comes out alike for all of them is certain.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._options import checked_options, checked_variables, translate_settings, types_of
from ..._options.rules import (
    RULES,
    Context,
    SingleValue,
    Values,
    declared_type,
    equivalent_on,
    is_variable,
    setting_of,
)
from ..._releases import Release, catalogue
from ..facts import Unknown

CHANGES = ("rewritten", "dropped", "pinned")
UNKNOWN_VALUE = "option(s) whose value is only known at run time"


class Mismatch(NamedTuple):
    names: tuple[str, ...]  # the inputs concerned
    new: Values  # what replaces them; an Unknown stands for that input's own text
    kind: str  # a kind of change or of problem, or "dynamic"
    exact: bool
    reason: str  # empty for a change that only uses another name or form


def mismatches(
    values: Values, release: Release, source: Release, as_variables: bool
) -> list[Mismatch]:
    unknown = {name: value for name, value in values.items() if isinstance(value, Unknown)}
    samples = {name: _samples(name, index, release) for index, name in enumerate(unknown)}
    base = {name: tried[0] for name, tried in samples.items()}

    def run(tried: Values) -> list[Mismatch]:
        found = _run({**values, **tried}, release, source, as_variables)
        return [_abstracted(mismatch, tried, unknown) for mismatch in found]

    runs = [run(base)]
    for name, tried in samples.items():
        if name in RULES or name not in release or runs[0]:
            runs += [run({**base, name: sample}) for sample in tried[1:]]
    certain = [
        each for each in runs[0] if each.kind != "dynamic" and all(each in other for other in runs)
    ]
    doubtful = {
        name for found in runs for each in found if each not in certain for name in each.names
    }
    by_setting: dict[object, list[str]] = {}
    for name in sorted(doubtful):
        by_setting.setdefault(setting_of(name), []).append(name)
    return certain + [
        Mismatch(tuple(names), {}, "dynamic", False, "") for names in by_setting.values()
    ]


def _run(
    values: Values, release: Release, source: Release, as_variables: bool
) -> Iterator[Mismatch]:
    if as_variables:
        checked = checked_variables(values, frozenset())
        context = Context(release, source, None, checked.values)
    else:
        checked = checked_options(values, release)
        context = Context(release, source, checked.values, {})
    outcome = translate_settings(context)
    for problem in (*checked.problems, *outcome.problems):
        yield Mismatch(problem.names, {}, problem.kind, False, problem.message)
    for change in outcome.changes:
        reason = "" if change.reason == equivalent_on(release) else change.reason
        yield Mismatch(tuple(change.old), change.new, change.kind, change.exact, reason)


def _abstracted(mismatch: Mismatch, tried: Values, unknown: Values) -> Mismatch:
    if mismatch.kind in ("conflict", "invalid", "unsupported") and unknown.keys() & mismatch.names:
        return Mismatch(mismatch.names, {}, "dynamic", False, "")  # its message quotes a sample
    new = {}
    for name, value in mismatch.new.items():
        # Booleans all look alike, so only the inputs concerned can be their origin.
        origins = [n for n in tried if n in mismatch.names or not isinstance(value, bool)]
        same = (n for n in origins if type(tried[n]) is type(value) and tried[n] == value)
        new[name] = unknown.get(next(same, ""), value)
    return mismatch._replace(new=new)


def _samples(name: str, index: int, release: Release) -> Sequence[object]:
    """Unlike those of any other unknown, so that each can be recognised in the output."""
    numbers, word = [1000 + 2 * index, 1001 + 2 * index], f"SAMPLE{index}"
    if is_variable(name):
        rule = RULES.get(name)
        kind = (
            rule.variable_type(name)
            if isinstance(rule, SingleValue)
            else declared_type(name.replace("SGL_", "SGLANG_"))
        )
        return {"bool": ["1", "0"], "str": [word]}.get(kind) or [str(number) for number in numbers]
    types = types_of(name, release)
    prefix = f"{name}="
    if name not in release and "str" in types:
        choices = [
            key[len(prefix) :] for key in catalogue.table("choices") if key.startswith(prefix)
        ]
        return [word, *choices]
    if name == "dtype":
        return ["auto"]
    if name in release:
        types = frozenset(release.fields[name].type.split("|"))
    by_type: dict[str, Sequence[object]] = {
        "bool": [True, False],
        "int": numbers,
        "float": numbers,
        "str": [word],
        "list[int]": [numbers],
        "list": [[word]],
    }
    return next((samples for kind, samples in by_type.items() if kind in types), [{}, {word: 1}])


def rewritten(values: Values, found: list[Mismatch]) -> Values:
    """The values as the release would have them."""
    result = dict(values)
    changes = [mismatch for mismatch in found if mismatch.kind in CHANGES]
    for mismatch in changes:
        for name in mismatch.names:
            result.pop(name, None)
    for mismatch in changes:
        result.update(mismatch.new)
    return result
