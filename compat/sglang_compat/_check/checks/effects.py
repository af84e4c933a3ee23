"""What a release does with an option that is not written the way it expects."""

from __future__ import annotations

from ..._releases import Release, changes
from ..findings import Option, Reading, Severity
from .verdicts import Verdict


def is_accepted(option: Option, release: Release) -> bool:
    return option.name in release and not option.is_stale


def effect_of(
    verdict: Verdict, old: list[Option], reading: Reading, whole: Release
) -> tuple[Severity, str]:
    """`whole` is the release with all its options, in any form."""
    release, option_set = reading.release, reading.option_set
    if not old:
        return "error", f"A default is different on {release}, so the behaviour changes silently."
    refused = [option for option in old if not is_accepted(option, release)]
    typed = " and ".join(dict.fromkeys(option.typed for option in refused or old))
    if not refused:
        return _effect_of_value(verdict, typed, reading)
    uses = {_use(option, reading, whole) for option in refused}
    if uses == {"ignored"}:
        return "warning", f"{release} ignores {typed}, and logs a warning."
    if uses == {"deprecated"}:
        fields = {release.table("flags").get(option.flag, {}).get("field") for option in refused}
        if reading.source is release or not refused[0].flag or set(verdict.new) <= fields:
            return "warning", f"{typed} is deprecated in {release}, and still works."
        return "error", _changed_meaning(typed, reading)
    if option_set.receiver == "trainer":
        outcome = "The trainer will fail, or silently drop the setting."
    elif option_set.form == "keywords":
        outcome = "The call will raise TypeError."
    elif all(option.value is False and option_set.form == "keys" for option in refused):
        return "warning", f"{release} does not accept {typed}, but the key is false."
    else:
        outcome = "The command will exit."
    return "error", f"{release} does not accept {typed}. {outcome}"


def _use(option: Option, reading: Reading, whole: Release) -> str | None:
    if not option.flag:
        is_mapped = (
            whole.has(changes.ENGINE_TAKES_OLD_KEYWORDS)
            and option.name in changes.OLD_ENGINE_KEYWORDS
        )
        return "deprecated" if is_mapped and reading.option_set.is_for_an_engine else None
    use = whole.table("flags").get(option.flag, {}).get("use")
    if use == "ignored" and not whole.has(changes.UNUSED_FLAGS_ARE_IGNORED):
        return None
    if use and reading.option_set.form == "keys" and reading.option_set.receiver == "sglang":
        usable = (flag for flags in reading.release.flags_of.values() for flag in flags)
        return use if use == "ignored" or option.flag in usable else None
    return use


def _effect_of_value(verdict: Verdict, typed: str, reading: Reading) -> tuple[Severity, str]:
    release, is_a_keyword = reading.release, reading.option_set.form == "keywords"
    if verdict.kind == "conflict":
        return "error", f"{release} will fail, or silently use only one of {typed}."
    is_a_choice = any(name in release.choices for name in verdict.names)
    if verdict.kind in ("invalid", "unsupported") or is_a_choice:
        outcome = "It may fail at start-up or later." if is_a_keyword else "The command will exit."
        return "error", f"{release} does not accept this value of {typed}. {outcome}"
    if reading.source is not release:
        return "error", _changed_meaning(typed, reading)
    return "warning", f"{release} may not take this value of {typed} as it is meant."


def _changed_meaning(typed: str, reading: Reading) -> str:
    return f"{typed} silently means something else on {reading.release} than on {reading.source}."
