"""What breaks among options that reach SGLang together."""

from __future__ import annotations

from collections.abc import Iterator

from ..._options.rules import ContextParallel, Values, setting_of
from ..._options.rules.graphs import ALL_OFF
from ..._releases import Release, changes
from ..facts import ConfigKeys, Flags, Keywords, OptionSet, Unknown
from ..findings import Diagnostic, Option, Reading, Rewrite, Severity, not_checked
from ..options.mismatches import (
    CHANGES,
    NO_OVERLAP,
    OVERLAP_VARIABLE,
    UNKNOWN_VALUE,
    Mismatch,
    mismatches,
    variable_decides_on_overlap,
)
from ..options.reading import read_options, views
from ..options.spelling import advice, best_flag
from ..project import Target
from ..registry import check

# A switch whose translation takes its value from another option.
_SIZED_BY = {"enable_dp_attention": "dp_size", "enable_ep_moe": "tp_size"}
_GUESS = "Nothing here shows that these options reach SGLang."
_BUILDERS = "sglang_compat.server_args or sglang_compat.engine"
_CHANGED = "{} silently means something else on {} than on {}."
_UNSEEN = "command(s) or call(s) with options that are only known at run time"


@check("option", on=OptionSet)
def check_options(option_set: OptionSet, target: Target) -> Iterator[Diagnostic]:
    if option_set.prefix and target.translates(option_set.prefix):
        return
    reading, refused = read_options(option_set, target)
    yield from refused
    if reading.unseen and option_set.receiver == "sglang" and not refused:
        yield not_checked(option_set.position, _UNSEEN)
    found = list(views(reading))
    if len(found) > 1 and not reading.unseen:
        reading = reading._replace(unseen="its options are in several branches, or given twice")
    for own, given in found:
        yield from _check_view(own, given, reading, target)


def _check_view(
    own: list[Option], given: dict[str, Option], reading: Reading, target: Target
) -> Iterator[Diagnostic]:
    values = {name: option.value for name, option in given.items()}
    found = mismatches(values, reading.release, reading.source, target.project.environment)
    unread = {name for each in found if each.kind in ("invalid", "unknown") for name in each.names}
    if unread:
        reading = reading._replace(unseen=reading.unseen or "one of its options cannot be read")
    changed = {name for mismatch in found for name in mismatch.names}
    for option in own:
        if option.is_stale and option.name not in changed:
            found.append(Mismatch((option.name,), {option.name: option.value}, "rewritten", True))
    own_names = {option.name for option in own}
    sees_all = not reading.unseen and not isinstance(reading.option_set, ConfigKeys)
    for mismatch in found:
        old = [given[name] for name in mismatch.names if name in given]
        keeps_overlap_off = mismatch.new == NO_OVERLAP and not mismatch.names
        if keeps_overlap_off and variable_decides_on_overlap(
            values, reading.release, reading.source
        ):
            if "speculative_algorithm" in own_names and NO_OVERLAP.keys().isdisjoint(
                reading.values
            ):
                yield _overlap_turns_on(reading, target)
            continue
        # Without sight of every option, one that is left out may well be given elsewhere.
        if own_names.isdisjoint(mismatch.names) and (mismatch.names or not sees_all):
            continue
        if _changes_nothing(mismatch, old, reading):
            continue
        is_accepted_as_written = all(_is_accepted(option, reading.release) for option in old)
        if mismatch.kind == "dynamic" and is_accepted_as_written:
            yield not_checked(old[0].position, UNKNOWN_VALUE)
            continue
        is_unreadable = mismatch.kind in ("invalid", "unknown") and is_accepted_as_written
        if is_unreadable and reading.option_set.receiver != "sglang":
            continue  # the other program may convert the value
        seen = {name: value for name, value in values.items() if name not in unread}
        is_guessed = not sees_all and _assumes_defaults(mismatch, seen)
        diagnostic = _diagnostic(mismatch, old, reading, target, is_guessed=is_guessed)
        branch = max((option.item.branch for option in old), key=len, default=())
        raises = "TypeError" if isinstance(reading.option_set, Keywords) else ""
        yield diagnostic._replace(branch=branch, raises=raises)


def _overlap_turns_on(reading: Reading, target: Target) -> Diagnostic:
    """Only a note, since the variable may also be set outside the files."""
    option_set, project, objection = reading.option_set, target.project, reading.unseen
    if isinstance(option_set, ConfigKeys) and not option_set.is_loaded:
        objection = objection or "nothing here shows which other options go with these"
    is_set = project.environment.get(OVERLAP_VARIABLE) == "1"
    is_used = OVERLAP_VARIABLE in project.declared.used_variables
    if is_set or is_used or OVERLAP_VARIABLE in project.named_in_skipped_files:
        objection = "this repository may turn that variable on"
    message = (
        f"{reading.release} uses overlap scheduling with this speculative decoding. "
        f"{reading.source} did not, unless {OVERLAP_VARIABLE} was on."
    )
    instead = advice(NO_OVERLAP, reading.options[-1], reading)
    rewrite = Rewrite((), NO_OVERLAP, reading.release, reading, objection)
    return Diagnostic(option_set.position, "note", "pinned", message, instead, rewrite)


def _changes_nothing(mismatch: Mismatch, old: list[Option], reading: Reading) -> bool:
    """Some config loaders take only the old key of an option."""
    if len(old) != 1 or len(mismatch.new) != 1 or not isinstance(reading.option_set, ConfigKeys):
        return False
    ((name, value),) = mismatch.new.items()
    keeps_its_key = best_flag(name, reading.release) == old[0].flag
    return name != old[0].name and keeps_its_key and value == old[0].value


def _assumes_defaults(mismatch: Mismatch, values: Values) -> bool:
    """Whether a translation took the options that it did not see to be at their defaults."""
    switches = [name for name in mismatch.names if name in _SIZED_BY and values.get(name)]
    is_unsized = any(_SIZED_BY[name] not in values for name in switches)
    is_split = any(isinstance(setting_of(name), ContextParallel) for name in mismatch.names)
    return (is_unsized or is_split) and mismatch.kind in ("rewritten", "dropped")


def _diagnostic(
    mismatch: Mismatch, old: list[Option], reading: Reading, target: Target, *, is_guessed: bool
) -> Diagnostic:
    option_set, release = reading.option_set, reading.release
    old = sorted(old, key=lambda option: option.position)
    refused = [option for option in old if not _is_accepted(option, release)]
    position = (refused or old)[0].position if old else option_set.position
    severity, message = _effect_of(mismatch, old, reading, target.release)
    replacement = rewrite = None
    if is_guessed or mismatch.kind == "dynamic":
        name = (refused or old)[0].name
        summary = setting_of(name).summary
        message += f" {_sentence(summary)}" if summary else ""
        message += (
            " The replacement depends on a value that is not known here; see: sglang-compat "
            f"explain {name}."
        )
    elif mismatch.kind in CHANGES and not refused and _may_stay(mismatch, old):
        severity, message = "warning", f"{message} {_sentence(mismatch.reason)}"
    elif mismatch.kind in CHANGES:
        message += f" {_sentence(mismatch.reason)}" if mismatch.reason else ""
        replacement = advice(mismatch.new, (old or reading.options)[-1], reading)
        objection = "" if mismatch.exact else "the replacement is not exact"
        # The source may have turned prefill graphs off for an option that is not seen.
        turns_graphs_on = reading.source is not release and ALL_OFF in mismatch.names
        if mismatch.kind == "pinned" or turns_graphs_on:
            objection = objection or reading.unseen
        rewrite = Rewrite(tuple(old), mismatch.new, release, reading, objection)
    else:
        message += f" {mismatch.reason}"
    if option_set.receiver == "guess":
        severity, message = "warning", f"{message} {_GUESS}"
    elif old and _is_consumed(refused or old, option_set, target):
        severity, message = "warning", f"{message} But this repository reads the key itself."
    elif option_set.prefix and isinstance(option_set, Flags):
        message += (
            " To take the flags of every release, use sglang_compat.add_arguments(parser, "
            f"prefix={option_set.prefix!r})."
        )
    elif option_set.receiver == "sglang" and (is_guessed or mismatch.kind == "dynamic"):
        portable = _BUILDERS if isinstance(option_set, Keywords) else "sglang-compat serve"
        message += f" {portable} translates it at run time."
    also_at = (option_set.position, *(option.position for option in old))
    return Diagnostic(position, severity, mismatch.kind, message, replacement, rewrite, also_at)


def _may_stay(mismatch: Mismatch, old: list[Option]) -> bool:
    """There is nothing else to write, or the values that are not known may be harmless."""
    values = {option.name: option.value for option in old}
    is_unknown = any(isinstance(value, Unknown) for value in values.values())
    return bool(mismatch.reason) and (values == mismatch.new or is_unknown)


def _is_consumed(options: list[Option], option_set: OptionSet, target: Target) -> bool:
    """Whether they are keys of a config that may never reach SGLang."""
    is_unloaded = isinstance(option_set, ConfigKeys) and not option_set.is_loaded
    if isinstance(option_set, Flags) or not (is_unloaded or option_set.receiver == "trainer"):
        return False
    return all(option.name in target.project.declared.keys for option in options)


def _sentence(text: str) -> str:
    first = text.partition(" ")[0].replace("-", "")
    return (text[0].upper() + text[1:] if first.isalpha() else text) + "."


def _is_accepted(option: Option, release: Release) -> bool:
    return option.name in release and not option.is_stale


def _effect_of(
    mismatch: Mismatch, old: list[Option], reading: Reading, whole: Release
) -> tuple[Severity, str]:
    """`whole` is the release with all its options, in any form."""
    release, option_set = reading.release, reading.option_set
    if not old:
        return "warning", f"A default is different on {release}, so the behaviour changes silently."
    refused = [option for option in old if not _is_accepted(option, release)]
    typed = " and ".join(dict.fromkeys(option.typed for option in refused or old))
    if not refused:
        return _effect_of_value(mismatch, typed, reading)
    uses = {_use(option, reading, whole) for option in refused}
    if uses == {"ignored"}:
        return "warning", f"{release} ignores {typed}, and logs a warning."
    if uses == {"deprecated"}:
        fields = {release.table("flags").get(option.flag, {}).get("field") for option in refused}
        if reading.source is release or not refused[0].flag or set(mismatch.new) <= fields:
            return "warning", f"{typed} is deprecated in {release}, and still works."
        return "error", _CHANGED.format(typed, release, reading.source)
    if option_set.receiver == "trainer":
        outcome = "The trainer will fail, or silently drop the setting."
    elif isinstance(option_set, Keywords):
        outcome = "The call will raise TypeError."
    elif all(option.value is False and isinstance(option_set, ConfigKeys) for option in refused):
        return "warning", f"{release} does not accept {typed}, but the key is false."
    else:
        outcome = "The command will exit."
    return "error", f"{release} does not accept {typed}. {outcome}"


def _use(option: Option, reading: Reading, whole: Release) -> str | None:
    option_set = reading.option_set
    if isinstance(option_set, Keywords):
        is_mapped = option_set.is_for_an_engine and whole.has(changes.ENGINE_TAKES_OLD_KEYWORDS)
        return "deprecated" if is_mapped and option.name in changes.OLD_ENGINE_KEYWORDS else None
    use = whole.table("flags").get(option.flag, {}).get("use")
    if use == "ignored" and not whole.has(changes.UNUSED_FLAGS_ARE_IGNORED):
        return None
    if use and isinstance(option_set, ConfigKeys) and option_set.receiver == "sglang":
        usable = (flag for flags in reading.release.flags_of.values() for flag in flags)
        return use if use == "ignored" or option.flag in usable else None
    return use


def _effect_of_value(mismatch: Mismatch, typed: str, reading: Reading) -> tuple[Severity, str]:
    release, is_a_keyword = reading.release, isinstance(reading.option_set, Keywords)
    if mismatch.kind == "conflict":
        return "error", f"{release} will fail, or silently use only one of {typed}."
    is_a_choice = any(name in release.choices for name in mismatch.names)
    if mismatch.kind in ("invalid", "unsupported") or is_a_choice:
        outcome = "It may fail at start-up or later." if is_a_keyword else "The command will exit."
        return "error", f"{release} does not accept this value of {typed}. {outcome}"
    if reading.source is not release:
        return "error", _CHANGED.format(typed, release, reading.source)
    return "warning", f"{release} may not take this value of {typed} as it is meant."
