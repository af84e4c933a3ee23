"""Which flags SGLang's `--config` loader takes as keys. From 0.5.8 it is not all of them."""

from __future__ import annotations

from collections.abc import Mapping

from .catalogue.records import FlagRecord, implied_field


def _has_own_action(flag: str, flags: Mapping[str, FlagRecord]) -> bool:
    record = flags[flag]
    negatable = flag.startswith("--no-") or f"--no-{flag[2:]}" in flags
    return "use" in record or negatable or record.get("parser") in ("lora", "none_choice")


def refused_keys(flags: Mapping[str, FlagRecord], by_destination: bool) -> set[str]:
    """`by_destination`: up to 0.5.22 the loader judges a key by the option that bears its name.

    It then refuses an option's own key just because a deprecated alias of it exists.
    """
    special = {flag for flag in flags if _has_own_action(flag, flags)}
    if not by_destination:
        return {flag for flag in special if "nargs" in flags[flag]}
    fields = {flag: record.get("field", implied_field(flag)) for flag, record in flags.items()}
    barred = {fields[flag] for flag in special}
    switches = {fields[flag] for flag in flags.keys() - special if flags[flag].get("nargs") == 0}
    return {
        flag
        for flag in flags
        if implied_field(flag) in barred
        or (flags[flag].get("nargs") == 0 and implied_field(flag) not in switches)
    }
