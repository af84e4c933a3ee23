"""Context parallelism in prefill: one switch and one mode per model family, then one of each."""

from __future__ import annotations

from typing import NamedTuple

from ..._releases import Release
from .setting import (
    NOTHING,
    Context,
    Lookup,
    RefusedError,
    Replacement,
    Values,
    ValueSetting,
    agreed,
    equivalent_on,
)

SWITCH, STRATEGY = "enable_prefill_cp", "cp_strategy"
# Each family's (switch, mode) pairs, newest first.
_FAMILIES = {
    "sparse": (
        ("enable_dsa_prefill_context_parallel", "dsa_prefill_cp_mode"),
        ("enable_nsa_prefill_context_parallel", "nsa_prefill_cp_mode"),
    ),
    "dense": (("enable_prefill_context_parallel", "prefill_cp_mode"),),
}
_PAIRS = [pair for pairs in _FAMILIES.values() for pair in pairs]
_STRATEGIES = {"in-seq-split": "zigzag", "round-robin-split": "interleave"}
_MODES = {strategy: mode for mode, strategy in _STRATEGIES.items()}
_SPARSE_BACKENDS = ("nsa", "dsa", "dsv4", "compressed")


class Split(NamedTuple):
    on: bool
    family: str | None = None
    strategy: str | None = None


def _default_strategy(family: str, source: Release) -> str:
    had_it_as_zigzag = source.since("0.5.6") and not source.since("0.5.9")
    return "zigzag" if family == "dense" or had_it_as_zigzag else "interleave"


class ContextParallel(ValueSetting):
    names = (SWITCH, STRATEGY, *(name for pair in _PAIRS for name in pair))
    summary = (
        "in-seq-split is now zigzag, and round-robin-split is now interleave; "
        "enable_prefill_cp requires cp_strategy"
    )

    def read(self, given: Values, context: Context) -> Split:
        family_by_switch = {}
        for name, pairs in _FAMILIES.items():
            switches = {switch: given.get(switch) for switch, _ in pairs}
            if agreed(switches):
                family_by_switch.update({switch: name for switch, on in switches.items() if on})
        family = agreed(family_by_switch, "they are for different model families")
        for pairs in _FAMILIES.values():
            agreed({mode: given.get(mode) for _, mode in pairs})
        if family is None:
            return Split(True, None, given.get(STRATEGY)) if given.get(SWITCH) else Split(False)
        modes = {mode: given.get(mode) for _, mode in _FAMILIES[family]}
        claims = {name: _STRATEGIES.get(mode, mode) for name, mode in modes.items() if mode}
        strategy = agreed({**claims, STRATEGY: given.get(STRATEGY)})
        return Split(True, family, strategy or _default_strategy(family, context.source))

    def write(self, value: Split, given: Values, context: Context) -> Replacement:
        release = context.release
        if not value.on:
            return Replacement(NOTHING, "context parallelism is off, which is the default")
        reason = equivalent_on(release)
        if SWITCH in release:
            return Replacement({SWITCH: True, STRATEGY: value.strategy}, reason)
        known_sparse = context.option("attention_backend") in _SPARSE_BACKENDS
        guessed = not (value.family or known_sparse or value.strategy == "interleave")
        family = value.family or ("dense" if guessed else "sparse")
        mode = _MODES.get(value.strategy or _default_strategy(family, release))
        for switch, mode_name in _FAMILIES[family]:
            offered = release.choices.get(mode_name, ["in-seq-split"])
            if switch in release and mode in offered:
                values = {switch: True, **({mode_name: mode} if mode_name in release else {})}
                if guessed:
                    reason = (
                        "this assumes dense attention; "
                        "for a model with sparse attention, set attention_backend='dsa'"
                    )
                return Replacement(values, reason, exact=not guessed)
        names = [name for name in given if given[name]]
        raise RefusedError("unsupported", names, "it lacks this strategy for this kind of model")

    def effective(self, name: str, lookup: Lookup, context: Context) -> object:
        switches = (SWITCH, *(switch for switch, _ in _PAIRS))
        if name in switches:
            if name != SWITCH and name in context.release:
                return lookup(name)
            return any(map(lookup, switches))
        modes = (lookup(mode) or "in-seq-split" for switch, mode in _PAIRS if lookup(switch))
        strategy = lookup(STRATEGY) or _STRATEGIES.get(next(modes, ""))
        return strategy if name == STRATEGY else _MODES.get(strategy or "", lookup(name))
