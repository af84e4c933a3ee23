"""Several variables that became one option or variable."""

from __future__ import annotations

from collections.abc import Mapping

from . import text
from .setting import (
    NOTHING,
    Context,
    RefusedError,
    Replacement,
    Values,
    ValueSetting,
    agreed,
    equivalent_on,
    is_variable,
)
from .single_value import needs_variable


def _on(name: str, given: Values) -> object:
    raw = given.get(name)
    return text.parse(name, raw, "bool") if is_variable(name) and raw is not None else raw


class _FromVariables(ValueSetting):
    def accepts(self, name: str, given: Values, context: Context) -> bool:
        if is_variable(name):
            return context.release.reads(name)
        return super().accepts(name, given, context)

    def _as_variables(self, values: Values, given: Values, context: Context) -> Replacement:
        if not all(map(context.release.reads, values)):
            raise RefusedError("unsupported", given, self.summary)
        if context.env is None:
            raise needs_variable(given, " and ".join(values))
        return Replacement(values, equivalent_on(context.release))


class MergedSwitches(_FromVariables):
    """`whole` turns on all that `parts` turned on one by one."""

    def __init__(self, whole: str, *parts: str) -> None:
        self.whole, self.parts, self.names = whole, parts, (whole, *parts)
        self.summary = f"{whole} turns on what {' and '.join(parts)} turned on separately"

    def read(self, given: Values, context: Context) -> frozenset[str]:
        whole = _on(self.whole, given)
        if whole:
            agreed({name: _on(name, given) for name in self.names})
        return frozenset(part for part in self.parts if whole or _on(part, given))

    def write(self, value: frozenset[str], given: Values, context: Context) -> Replacement:
        release = context.release
        if not value:
            return Replacement(NOTHING, "it is off, which is the default")
        if self.whole in release or release.reads(self.whole):
            on = "1" if is_variable(self.whole) else True
            return Replacement({self.whole: on}, self.summary, exact=len(value) == len(self.parts))
        return self._as_variables(dict.fromkeys(sorted(value), "1"), given, context)


_CONFIG = "engram_config"
_HOST = "SGLANG_ENABLE_DSV41_ENGRAM_HOST_TABLE"
_LAYOUT = "SGLANG_DSV41_ENGRAM_HOST_TABLE_LAYOUT"
_PEERS = "SGLANG_OPT_DSV41_ENGRAM_PEER_SHARDS"
_ENGRAM_DEFAULTS = {"placement": "gpu", "replication": "none", "lookup": "auto"}
_ENGRAM_FORMS = (
    ({"lookup": "peer_read"}, {_PEERS: "1"}),
    ({"placement": "cpu", "replication": "per_node"}, {_HOST: "1", _LAYOUT: "shared"}),
    ({"placement": "cpu"}, {_HOST: "1", _LAYOUT: "per_rank"}),
)


class Engram(_FromVariables):
    names = (_CONFIG, _HOST, _LAYOUT, _PEERS)
    summary = "the variables can select only a host table (shared or per rank) or peer reads"

    def read(self, given: Values, context: Context) -> object:
        config = given.get(_CONFIG) or {}
        if not isinstance(config, Mapping):
            raise RefusedError("invalid", [_CONFIG], "expected a dict like {'placement': 'cpu'}")
        non_default = {
            key: raw for key, raw in config.items() if (key, raw) not in _ENGRAM_DEFAULTS.items()
        }
        peers, shared, per_rank = (form for form, _ in _ENGRAM_FORMS)
        claims = {_CONFIG: non_default or None}
        if _on(_PEERS, given):  # SGLang then ignores the host table
            claims[_PEERS] = dict(peers)
        elif _on(_HOST, given):
            claims[_HOST] = dict(shared if given.get(_LAYOUT, "shared") == "shared" else per_rank)
        return agreed(claims)

    def write(self, value: object, given: Values, context: Context) -> Replacement:
        if value is None:
            return Replacement(NOTHING, "the table is on the GPU, which is the default")
        if _CONFIG in context.release:
            return Replacement({_CONFIG: value}, equivalent_on(context.release))
        for config, variables in _ENGRAM_FORMS:
            if value == config:
                return self._as_variables(variables, given, context)
        raise RefusedError("unsupported", given, self.summary)


SETTINGS = (
    Engram(),
    MergedSwitches(
        "enable_w4a4_mxfp4_megamoe",
        "SGLANG_OPT_DEEPGEMM_MEGA_MOE_USE_FP4_ACTS",
        "SGLANG_OPT_DEEPGEMM_MEGA_MOE_USE_MXF4_KIND",
    ),
    MergedSwitches(
        "SGLANG_ENABLE_ASYNC_ASSERT", "SGLANG_SPEC_NAN_DETECTION", "SGLANG_SPEC_OOB_DETECTION"
    ),
)
