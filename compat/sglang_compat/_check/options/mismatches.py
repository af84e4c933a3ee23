"""Runs the translation rules on values of which some are unknown.

Each unknown is tried with several samples. Only what comes out alike for all of them is certain.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..._options import checked_options, checked_variables, rules, translate_settings, types_of
from ..._options.rules import RULES, Context, Values, is_variable, setting_of
from ..._releases import Release, catalogue
from ..facts import Unknown

CHANGES = ("rewritten", "dropped", "pinned")
# Their default is a sample too, since that alone leaves prefill graphs or overlap on.
_DECIDING = {"speculative_eagle_topk", *(each.option for each in rules.OBSTACLES)} - {"model_path"}
OVERLAP_VARIABLE, NO_OVERLAP = "SGLANG_ENABLE_SPEC_V2", {"disable_overlap_schedule": True}
UNKNOWN_VALUE = "option(s) whose value is only known at run time"


class Mismatch(NamedTuple):
    names: tuple[str, ...]  # the inputs concerned
    new: Values = rules.NOTHING  # what replaces them; an Unknown stands for that input's own text
    kind: str = "dynamic"  # or a kind of change or of problem
    exact: bool = False
    reason: str = ""  # empty for a change that only uses another name or form


def mismatches(
    values: Values, release: Release, source: Release, env: Values | None = None
) -> list[Mismatch]:
    """Of options, or else of variables. `env` is what the repository sets beside the options."""
    unknown = {name: value for name, value in values.items() if isinstance(value, Unknown)}
    samples = {name: _samples(name, index, release) for index, name in enumerate(unknown)}
    base = {name: tried[0] for name, tried in samples.items()}

    def run(tried: Values, **known: object) -> list[Mismatch]:
        found = _run({**values, **tried, **known}, release, source, env)
        return [_abstracted(mismatch, tried, unknown) for mismatch in found]

    runs = [run(base)]
    for name, tried in samples.items():
        if name in RULES or name not in release or runs[0]:
            runs += [run({**base, name: sample}) for sample in tried[1:]]
        if name in _DECIDING and name in release and source is not release:
            runs.append(run(base, **{name: release.fields[name].default}))
    certain = [m for m in runs[0] if m.kind != "dynamic" and all(m in other for other in runs)]
    doubtful = [each for found in runs for each in found if each not in certain]
    if any(each.new == NO_OVERLAP for each in doubtful):
        doubtful.append(Mismatch(("speculative_algorithm",)))
    by_setting: dict[object, tuple[str, ...]] = defaultdict(tuple)
    for name in sorted({name for each in doubtful for name in each.names}):
        by_setting[setting_of(name)] += (name,)
    return certain + [Mismatch(names) for names in by_setting.values()]


def _run(
    values: Values, release: Release, source: Release, env: Values | None
) -> Iterator[Mismatch]:
    if values and all(map(rules.is_sglang_variable, values)) and env is None:
        checked = checked_variables(values, frozenset())
        context = Context(release, source, None, checked.values)
    else:
        checked = checked_options(values, release)
        context = Context(release, source, checked.values, {}, env or {})
    outcome = translate_settings(context)
    for problem in (*checked.problems, *outcome.problems):
        yield Mismatch(problem.names, {}, problem.kind, False, problem.message)
    for change in outcome.changes:
        reason = "" if change.reason == rules.equivalent_on(release) else change.reason
        if change.old or not _goes_without_saying(change.new, context.as_release()):
            yield Mismatch(tuple(change.old), change.new, change.kind, change.exact, reason)
    if context.options and source is not release:
        for kept in rules.kept_by_environment(context, {}):
            if not any(is_variable(name) or context.option(name) for name in kept.values):
                yield Mismatch((), kept.values, "pinned", True, kept.reason)


def variable_decides_on_overlap(values: Values, release: Release, source: Release) -> bool:
    """Whether `OVERLAP_VARIABLE` would make the source overlap these options, as `release` does."""
    known = {name: value for name, value in values.items() if not isinstance(value, Unknown)}
    options = {"speculative_algorithm": "EAGLE", **checked_options(known, release).values}

    def is_turned_off(env: Values) -> bool:
        kept = rules.kept_by_environment(Context(release, source, options, env), env)
        return any(each.values == NO_OVERLAP for each in kept)

    return is_turned_off({}) and not is_turned_off({OVERLAP_VARIABLE: "1"})


def _goes_without_saying(added: Values, context: Context) -> bool:
    setting = setting_of(next(iter(added), ""))
    if not isinstance(setting, rules.ValueSetting):
        return False
    with_it = context._replace(options={**(context.options or {}), **added})
    return bool(context.value_of(setting) == with_it.value_of(setting))


def _abstracted(mismatch: Mismatch, tried: Values, unknown: Values) -> Mismatch:
    if mismatch.kind in ("conflict", "invalid", "unsupported") and unknown.keys() & mismatch.names:
        return Mismatch(mismatch.names)  # its message quotes a sample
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
        rule, kind = RULES.get(name), rules.declared_type(name.replace("SGL_", "SGLANG_"))
        kind = rule.variable_type(name) if isinstance(rule, rules.SingleValue) else kind
        return {"bool": ["1", "0"], "str": [word]}.get(kind) or [str(number) for number in numbers]
    types = types_of(name, release)
    if name not in release and "str" in types:
        choices = (key.partition("=") for key in catalogue.table("choices"))
        return [word, *(choice for option, _, choice in choices if option == name)]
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


def translated(values: Values, release: Release, source: Release) -> Values:
    """The values as the release would have them."""
    changes = [each for each in mismatches(values, release, source) if each.kind in CHANGES]
    replaced = {name for each in changes for name in each.names}
    kept = {name: value for name, value in values.items() if name not in replaced}
    return kept | {name: value for each in changes for name, value in each.new.items()}
