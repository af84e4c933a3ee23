"""Lays options over each other, so that the later one wins in whatever spelling."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._base.errors import NotInstalledError, Problem, error_for, refusal
from ..._base.redaction import show
from ..._releases import Release, ReleaseLike, catalogue, get_release, named_release, newest_release
from ..rules import RULES, context_parallel, data_parallel, experts, graphs
from ..rules.graph_config import CONFIG, SIZES, split_config
from ..rules.setting import RefusedError, Setting, Values
from ..rules.single_value import SingleValue
from ..rules.spellings import Switch
from .inputs import as_dict

_ONE = (None, 1)
_DECODE = (graphs.DECODE_OFF, graphs.DECODE_BACKEND)
_PREFILL = (
    graphs.PREFILL_OFF,
    graphs.PREFILL_BACKEND,
    graphs.ENABLE,
    graphs.DISABLE,
    graphs.ENFORCE,
)


def merge_options(
    *layers: Mapping[str, object] | None, written_for: ReleaseLike | None = None
) -> dict[str, Any]:
    """Works like `{**a, **b}`, but a later option also replaces its other names.

    It does not translate, so pass the result on with the same `written_for`. Raises
    `ConflictError` if it is not clear how a later option should override an earlier one.
    """
    source = release_meant(written_for)
    merged: dict[str, object] = {}
    for layer in layers:
        merged = laid_over(merged, {} if layer is None else as_dict("a layer", layer), source)
    return merged


def release_meant(written_for: ReleaseLike | None) -> Release:
    """By default the installed release, or the newest where none is installed."""
    if written_for is not None:
        return named_release(written_for, "written_for")
    try:
        return get_release()
    except NotInstalledError:
        return newest_release()


def laid_over(earlier: Values, later: Values, source: Release) -> dict[str, object]:
    kept, overrides = dict(earlier), dict(later)
    try:
        if CONFIG in later:
            overrides.update(split_config(later[CONFIG], newest_release())[0])
        elif kept.get(CONFIG) and any(RULES.get(n) in (graphs.SWITCHES, *SIZES) for n in later):
            # The config would override the later options, so it becomes options too.
            flat, nested = split_config(kept.pop(CONFIG), newest_release())
            kept = laid_over(kept, flat, source) | ({CONFIG: nested} if nested else {})
    except RefusedError as refused:
        message = f"{CONFIG} is not valid: {refused.reason}."
        raise refusal(refused.kind, CONFIG, message) from None
    for setting in dict.fromkeys(RULES[name] for name in overrides if name in RULES):
        under = {name: kept.pop(name) for name in setting.names if name in kept}
        over = {name: overrides[name] for name in setting.names if name in overrides}
        if under:
            kept.update(_what_stays(setting, under, over, source))
    return {**kept, **later}


def _what_stays(setting: Setting, under: Values, over: Values, source: Release) -> Values:
    if setting is graphs.SWITCHES:
        return _graphs(under, over, source)
    others = {name: value for name, value in under.items() if name not in over}
    if isinstance(setting, data_parallel.DataParallel):
        return _data_parallel(under, others, over, source)
    if isinstance(setting, context_parallel.ContextParallel):
        return _context_parallel(others, over)
    if isinstance(setting, SingleValue):
        return {n: value for n, value in others.items() if _survives(setting, n, value, over)}
    if isinstance(setting, (experts.ExpertParallel, experts.ExpertReport)):
        return others if all(value is False for value in over.values()) else {}
    return others


def _survives(setting: SingleValue, name: str, value: object, over: Values) -> bool:
    """Turning off a switch for one backend says nothing about another backend."""
    meaning = setting.spellings[name].read(value)
    for later, raw in over.items():
        switch = setting.spellings[later]
        only_deselects = isinstance(switch, Switch) and switch.read(raw) is None
        if not only_deselects or switch.express(meaning):
            return False
    return True


def _data_parallel(under: Values, others: Values, over: Values, source: Release) -> Values:
    size, switch, width = data_parallel.SIZE, data_parallel.SWITCH, data_parallel.WIDTH
    if width in over:
        if under.get(switch):  # then dp_size was the width
            return {}
        if over[width] not in _ONE and others.get(size) not in _ONE:
            raise _ambiguous({size: others[size]}, over)
        return others
    if under.get(width) in _ONE:
        return others
    if switch in over:
        return others if over[switch] and size not in over else {}
    if width not in source:  # there, dp_size is the width too
        return {switch: True}
    if over[size] not in _ONE:
        raise _ambiguous({width: under[width]}, over)
    return others


def _context_parallel(others: Values, over: Values) -> Values:
    """Its spellings are each for some model families, so they are not mixed."""

    def first_release(name: str) -> str:
        return catalogue.releases_with("fields", name)[0]

    foreign = {n: v for n, v in others.items() if first_release(n) not in map(first_release, over)}
    if any(value is True for value in foreign.values()):
        if over.get(context_parallel.SWITCH) is False:
            return {}
        raise _ambiguous(foreign, over)
    return {name: value for name, value in others.items() if name not in foreign}


def _graphs(under: Values, over: Values, source: Release) -> Values:
    stays, overrides = dict(under), dict(over)
    both = graphs.all_off_stops_prefill(source)
    phases = (graphs.DECODE_OFF, graphs.PREFILL_OFF) if both else (graphs.DECODE_OFF,)
    if graphs.ALL_OFF in overrides:
        stays.pop(graphs.ALL_OFF, None)
        overrides = {**dict.fromkeys(phases, overrides.pop(graphs.ALL_OFF)), **overrides}
    elif stays.get(graphs.ALL_OFF):
        del stays[graphs.ALL_OFF]
        stays = {**dict.fromkeys(phases, True), **stays}
    for phase in (_DECODE, _PREFILL):
        wishes = {name: _turns_on(name, overrides[name]) for name in phase if name in overrides}
        for name in phase:
            earlier = _turns_on(name, stays.get(name))
            if any(_displaces(later, wish, earlier) for later, wish in wishes.items()):
                stays.pop(name, None)
    if overrides.get(graphs.PREFILL_BACKEND):
        stays.pop(graphs.BREAKABLE, None)
    has_runner = stays.get(graphs.PREFILL_BACKEND) not in (None, "disabled")
    if overrides.get(graphs.BREAKABLE) and has_runner:
        stays[graphs.PREFILL_BACKEND] = "breakable"
    return stays


def _turns_on(name: str, value: object) -> bool | None:
    """None for a value that leaves the phase at its default."""
    if value is None:
        return None
    if name in (graphs.DECODE_BACKEND, graphs.PREFILL_BACKEND):
        return bool(value != "disabled")
    if name == graphs.ENABLE:
        return bool(value)
    return (name == graphs.ENFORCE) if value else None


def _displaces(later: str, wish: bool | None, earlier: bool | None) -> bool:
    if wish is not None:
        return True
    if later in (graphs.DECODE_BACKEND, graphs.PREFILL_BACKEND, graphs.ENABLE):
        return False
    if later == graphs.ENFORCE:
        return earlier is True  # "do not enforce" undoes an earlier "on"
    return earlier is False  # "do not disable" undoes an earlier "off"


def _ambiguous(under: Values, over: Values) -> Exception:
    message = (
        f"It is not clear how {show(over, ' and ')} should override {show(under, ' and ')}. "
        "Use the option names of one release for both."
    )
    return error_for([Problem("conflict", (*under, *over), message)])
