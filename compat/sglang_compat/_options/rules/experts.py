"""Expert parallelism, and the report on how evenly experts are used."""

from __future__ import annotations

from ..._releases import Release
from . import text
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
from .single_value import needs_variable


class ExpertParallel(ValueSetting):
    names = ("ep_size", "enable_ep_moe")
    summary = "enable_ep_moe=True means ep_size=tp_size"

    def read(self, given: Values, context: Context) -> object:
        size = given.get("ep_size")
        whole = context.option("tp_size", 1) if given.get("enable_ep_moe") else None
        claims = {"enable_ep_moe": whole, "ep_size": None if size == 1 else size}
        return agreed(claims, "enable_ep_moe means ep_size=tp_size") or 1

    def write(self, value: int, given: Values, context: Context) -> Replacement:
        if given.get("enable_ep_moe"):
            return Replacement({"ep_size": value}, self.summary)
        values = {"ep_size": value} if value != 1 else {}
        return Replacement(values, "it has no effect with this value")

    def options_read(self, name: str, value: object, release: Release) -> tuple[str, ...]:
        return ("tp_size",) if name == "enable_ep_moe" and value and name not in release else ()

    def effective(self, name: str, lookup: Lookup, context: Context) -> object:
        return lookup(name) if name == "ep_size" else lookup("ep_size") > 1


_MODE = "expert_balancedness_report_mode"
_SWITCH = "enable_expert_distribution_metrics"
_EXPORT = "SGLANG_ENABLE_EPLB_BALANCEDNESS_METRIC"


class ExpertReport(ValueSetting):
    names = (_MODE, _SWITCH, _EXPORT)
    summary = f"{_SWITCH}=True means 'server_log', or 'prometheus' if the variable is also set"

    def read(self, given: Values, context: Context) -> object:
        exported = text.parse(_EXPORT, given.get(_EXPORT, ""), "bool")
        mode = None if given.get(_MODE) == "off" else given.get(_MODE)
        implied = None
        if given.get(_SWITCH):
            implied = "prometheus" if exported else "server_log"
        return agreed({_MODE: mode, _SWITCH: implied})

    def accepts(self, name: str, given: Values, context: Context) -> bool:
        if name == _EXPORT:  # alone, it does nothing on any release
            return _SWITCH in context.release or not given.get(_SWITCH)
        return super().accepts(name, given, context)

    def write(self, value: object, given: Values, context: Context) -> Replacement:
        reason = equivalent_on(context.release)
        if value is None:
            return Replacement(NOTHING, "the report is off, which is the default")
        if _MODE in context.release:
            return Replacement({_MODE: value}, reason)
        if value == "server_log":
            return Replacement({_SWITCH: True}, reason)
        if value != "prometheus" or not context.release.reads(_EXPORT):
            raise RefusedError("unsupported", [_MODE if given.get(_MODE) else _EXPORT])
        if context.env is None:
            raise needs_variable(given, _EXPORT)
        return Replacement({_SWITCH: True, _EXPORT: "1"}, reason)

    def effective(self, name: str, lookup: Lookup, context: Context) -> object:
        current = {**(context.env or {}), _MODE: lookup(_MODE), _SWITCH: lookup(_SWITCH)}
        mode = self.read(current, context)
        if name == _MODE:
            return mode or "off"
        return mode is not None
