"""Decides which of a program's findings are fixed, and with which splices."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from ..._releases.symbols import lookup
from ..facts import Program
from ..findings import Diagnostic, Edit, Rewrite, Splice
from ..project import Target
from .edits import edits_for
from .mentions import Mentions
from .safety import objection_to
from .splice import in_file

_TIED = "it is tied to another finding that cannot be fixed"


def decide(
    program: Program, file_text: str, found: list[Diagnostic], targets: Sequence[Target]
) -> list[Diagnostic]:
    """Gives each that has a fix its splices or an objection. They are of any of the releases."""
    if not any(each.fix for each in found):
        return found
    mentions = Mentions(program, file_text)
    found = [_decide_alone(each, mentions, targets) for each in found]
    for index in _tied_to_unfixed(found):
        found[index] = found[index]._replace(splices=(), objection=_TIED)
    return found


def _decide_alone(found: Diagnostic, mentions: Mentions, targets: Sequence[Target]) -> Diagnostic:
    fix = found.fix
    if fix is None or found.is_ignored:
        return found
    for pin in mentions.pins:
        if not any(pin.allows(str(target.release.version)) for target in targets):
            pins = f"the file pins SGLang {pin.specifier.removeprefix('==')}"
            return found._replace(objection=f"{pins}; change that, and give --written-for")
    if isinstance(fix, Edit):
        reason = _import_objection(found, fix, mentions, targets)
    else:
        reason = objection_to(fix, mentions, targets)
    if reason:
        return found._replace(objection=reason)
    splices = list(map(in_file, [fix] if isinstance(fix, Edit) else edits_for(fix) or ()))
    if not splices or None in splices:
        return found._replace(objection="it cannot be edited safely where it is written")
    return found._replace(splices=tuple(filter(None, splices)))


def _import_objection(
    diagnostic: Diagnostic, edit: Edit, mentions: Mentions, targets: Sequence[Target]
) -> str:
    name = (diagnostic.replacement or "").rpartition(" ")[2]
    if f"{edit.place.text}.{name}" in mentions.dotted_names:
        return "other lines use the old path"
    for target in targets:
        if not lookup.is_known(lookup.find_in(edit.text, name, target.release.basis)):
            return f"the replacement does not work on {target.release}"
    return ""


def _ties(diagnostic: Diagnostic) -> list[Hashable]:
    """What it has in common with the findings that must be fixed with it, or not at all."""
    ties: list[Hashable] = [diagnostic.position, *diagnostic.also_at[1:]]
    if isinstance(fix := diagnostic.fix, Rewrite):
        # What an incomplete set does not show may be any other incomplete set.
        scope = fix.reading.option_set.position if fix.reading and not fix.reading.unseen else None
        ties += [(scope, option.name) for option in fix.old]
    return ties


def _tied_to_unfixed(found: Sequence[Diagnostic]) -> set[int]:
    fixed_by_tie: dict[Hashable, list[int]] = {}
    broken: list[Hashable] = []
    splices_at: dict[Hashable, tuple[Splice, ...]] = {}
    for index, each in enumerate(found):
        if each.severity == "note" and not each.splices:
            continue
        # Releases must agree on each place, but a command may get several defaults.
        place = each.position, each.replacement if each.kind == "pinned" else None
        if not each.splices or splices_at.setdefault(place, each.splices) != each.splices:
            broken += _ties(each)
        for tie in _ties(each) if each.splices else ():
            fixed_by_tie.setdefault(tie, []).append(index)
    tied: set[int] = set()
    while broken:
        for index in fixed_by_tie.pop(broken.pop(), ()):
            if index not in tied:
                tied.add(index)
                broken += _ties(found[index])
    return tied
