"""The reasons not to apply a rewrite."""

from __future__ import annotations

from collections.abc import Sequence

from ..._base.redaction import REDACTED
from ..._options import identical
from ..._options.rules import Values, is_variable, setting_of
from ..._releases import Release
from ..branches import mentions_sglang
from ..facts import TRAINERS_CONFIG, UNKNOWN_RECEIVER, Flags, Keywords, OptionSet, Unknown
from ..findings import Reading, Rewrite
from ..options.mismatches import mismatches, translated
from ..options.reading import as_seen_by
from ..options.spelling import best_flag
from ..project import Project, Target
from ..readers.python.calls import TEST_HELPER_ADDS
from .mentions import Mentions

EXPECTED = "a test may expect this text"
_MENTIONED = "other lines use that name"


def objection_to(rewrite: Rewrite, mentions: Mentions, targets: Sequence[Target]) -> str:
    """Empty if there is none."""
    old, new, reading = rewrite.old, rewrite.new, rewrite.reading
    if reading and (objection := _of_the_receiver(rewrite, reading.option_set, targets[0])):
        return objection
    for objection in filter(None, (rewrite.objection, *(each.item.objection for each in old))):
        return objection
    if mentions.is_a_test and not (reading and _is_run(reading.option_set)):
        return EXPECTED
    if any(is_variable(name) != (reading is None) for name in new):
        return "it moves between options and variables"
    if any(REDACTED in str(value) for value in new.values()):
        return "its value is secret"
    if _depends_on_the_release(rewrite):
        return "other releases may run the same branch"
    if reading:
        reason = _among_options(rewrite, reading, mentions)
    else:
        reason = _of_variable(rewrite, mentions, targets[0].project)
    return reason or _on_every_release(rewrite, targets)


def _is_run(option_set: OptionSet) -> bool:
    return isinstance(option_set, Keywords) or option_set.unseen in ("", TEST_HELPER_ADDS)


def _of_the_receiver(rewrite: Rewrite, option_set: OptionSet, target: Target) -> str:
    if option_set.receiver == "guess":
        return UNKNOWN_RECEIVER
    if option_set.receiver == "trainer" and not isinstance(option_set, Flags):
        return TRAINERS_CONFIG
    declared = target.project.declared
    # An option that is dropped, but that the release still has, would be read as its default.
    dropped = {old.name for old in rewrite.old if old.name in target.release} - rewrite.new.keys()
    is_looked_up = any(declared.looks_up(old, option_set) for old in rewrite.old)
    return "other code looks it up by name" if is_looked_up or dropped & declared.read_back else ""


def _depends_on_the_release(rewrite: Rewrite) -> bool:
    """Whether it is under a test of SGLang, or in a `try` that expects it to fail."""
    blocks = [block for option in rewrite.old for block in option.item.branch]
    if rewrite.reading:
        blocks += rewrite.reading.option_set.branch
    return any(mentions_sglang(block.test) or "TypeError" in block.catches for block in blocks)


def _of_variable(rewrite: Rewrite, mentions: Mentions, project: Project) -> str:
    (old,) = rewrite.old
    if mentions.has_variable(old.name):
        return "other lines use this variable, or another name for it"
    for path in filter(None, map(project.named_in_skipped_files.get, (old.name, *rewrite.new))):
        return f"{path} uses this variable, and is not checked"
    for name, value in rewrite.new.items():
        if name != old.name and any(v != value for v in project.declared.values.get(name, ())):
            return f"another file sets {name} to something else"
    if old.value == "":
        return "releases differ in what an empty value means"
    if len(rewrite.new) > 1:
        return "it becomes several variables"
    if not rewrite.new and mentions.times_set[old.name] > 1:
        return "it is set more than once"
    return _unmovable_value(rewrite)


def is_plain_rename(rewrite: Rewrite) -> bool:
    """One option gets a new name, or its value does. No other option bears on that."""
    if len(rewrite.old) != 1 or len(rewrite.new) != 1:
        return False
    (old,), ((name, value),) = rewrite.old, rewrite.new.items()
    return identical(old.value, value) or (name == old.name and isinstance(value, str))


def _among_options(rewrite: Rewrite, reading: Reading, mentions: Mentions) -> str:
    option_set, old = reading.option_set, rewrite.old
    old_names = {option.name for option in old}
    if not reading.values.keys().isdisjoint(rewrite.new.keys() - old_names):
        return "the new name is given too"
    if any(map(mentions.has, old)):
        return _MENTIONED
    escapes = isinstance(option_set, Keywords) and option_set.result_escapes
    if isinstance(option_set, Keywords) and old_names != rewrite.new.keys():
        may_be_read = [option for option in old if escapes or option.name in reading.release]
        if any(map(mentions.has_attribute, may_be_read)):
            return _MENTIONED
    if is_plain_rename(rewrite):
        return ""
    if reading.unseen:
        return reading.unseen
    if escapes:
        return "other code may read or change this ServerArgs"
    return _unmovable_value(rewrite)


def _unmovable_value(rewrite: Rewrite) -> str:
    """A value that is not known must stay where it is. Elsewhere, it may come out differently."""
    old, new = [option.value for option in rewrite.old], list(rewrite.new.values())
    for value in (*old, *new):
        if isinstance(value, Unknown) and not old.count(value) == new.count(value) == 1:
            return "it would delete or copy a value that is only known at run time"
    return ""


def _on_every_release(rewrite: Rewrite, targets: Sequence[Target]) -> str:
    """The new spelling must work on each release, and mean what the old one did."""
    for target in targets:
        release, source = target.release, target.source
        if len(targets) == 1 and source is release:
            break  # the translation itself has shown it
        meant = _meaning(rewrite, None, source)
        if len(targets) > 1 and not _works_on(rewrite, release):
            return f"the replacement does not work on {release}"
        if len(targets) > 1 and _meaning(rewrite, rewrite.new, release) != meant:
            return f"the replacement means something else on {release}"
        if source is not release and _meaning(rewrite, rewrite.new, source) != meant:
            return f"{source} would give the replacement another meaning"
    return ""


def _works_on(rewrite: Rewrite, release: Release) -> bool:
    reading = rewrite.reading
    if not rewrite.new:
        # What one release does anyway, another may have to be told.
        given = (option for option in rewrite.old if option.value is not False or not option.flag)
        return not translated({option.name: option.value for option in given}, release, release)
    if reading and not isinstance(reading.option_set, Keywords):
        release = as_seen_by(reading.option_set, release)
        for name in rewrite.new:
            if best_flag(name, rewrite.release) not in release.flags_of.get(name, ()):
                return False
    return not mismatches(rewrite.new, release, release)


def _meaning(rewrite: Rewrite, new: Values | None, source: Release) -> Values:
    """The setting with `new` in place of the old options, if it is given, as `source` means it."""
    old = {option.name: option.value for option in rewrite.old}
    given = rewrite.reading.values if rewrite.reading else {}
    values = {name: given[name] for name in given if name not in old}
    release = rewrite.release
    source = release if source.version == release.version else source
    meant = translated({**values, **(old if new is None else new)}, release, source)
    settings = set(map(setting_of, (*rewrite.new, *old)))
    return {name: value for name, value in meant.items() if setting_of(name) in settings}
