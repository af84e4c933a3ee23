"""Decides which of a program's findings are fixed, and with which patches."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ..._releases.symbols import lookup
from ..facts import Program
from ..findings import Diagnostic, Edit, Rewrite
from ..project import Target
from .edits import edits_for
from .mentions import Mentions, excluding_all
from .safety import objection_to
from .splice import Patch, in_file

_TIED = "it is tied to another finding that cannot be fixed"


class Decision(NamedTuple):
    patches: tuple[Patch, ...] = ()
    objection: str = ""


def decide(
    program: Program,
    file_text: str,
    diagnostics: Sequence[Diagnostic],
    silenced: set[int],
    targets: Sequence[Target],
) -> list[Decision]:
    """One for each diagnostic, of any of the releases. `silenced` holds their indexes."""
    if not any(diagnostic.fix for diagnostic in diagnostics):
        return [Decision()] * len(diagnostics)
    mentions = Mentions(program, file_text)
    decisions = [
        Decision() if index in silenced else _decide_alone(diagnostic, mentions, targets)
        for index, diagnostic in enumerate(diagnostics)
    ]
    for index in _tied_to_unfixed(diagnostics, decisions):
        decisions[index] = Decision(objection=_TIED)
    return decisions


def _decide_alone(
    diagnostic: Diagnostic, mentions: Mentions, targets: Sequence[Target]
) -> Decision:
    fix = diagnostic.fix
    if fix is None:
        return Decision()
    if pin := excluding_all(mentions.pins, [target.release.version for target in targets]):
        shown = pin.removeprefix("==")
        return Decision(objection=f"the file pins SGLang {shown}, so change that first")
    edits: list[Edit] | None
    if isinstance(fix, Edit):
        edits, reason = [fix], _import_objection(diagnostic, fix, mentions, targets)
    else:
        reason = objection_to(fix, mentions, targets)
        edits = None if reason else edits_for(fix)
    if reason:
        return Decision(objection=reason)
    patches = [in_file(edit) for edit in edits or ()]
    if not patches or None in patches:
        return Decision(objection="it cannot be edited safely where it is written")
    return Decision(tuple(filter(None, patches)))


def _import_objection(
    diagnostic: Diagnostic, edit: Edit, mentions: Mentions, targets: Sequence[Target]
) -> str:
    name = (diagnostic.replacement or "").rpartition(" ")[2]
    if mentions.has_dotted_name(f"{edit.place.text}.{name}"):
        return "other lines use the old path"
    for target in targets:
        if not lookup.is_known(lookup.find_in(edit.text or "", name, target.release.basis)):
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


def _tied_to_unfixed(diagnostics: Sequence[Diagnostic], decisions: Sequence[Decision]) -> set[int]:
    fixed_by_tie: dict[Hashable, list[int]] = {}
    broken: list[Hashable] = []
    patches_at: dict[int, tuple[Patch, ...]] = {}
    for index, (diagnostic, decision) in enumerate(zip(diagnostics, decisions, strict=True)):
        if (
            not decision.patches
            or patches_at.setdefault(diagnostic.position, decision.patches) != decision.patches
        ):
            broken += _ties(diagnostic)
        for tie in _ties(diagnostic) if decision.patches else ():
            fixed_by_tie.setdefault(tie, []).append(index)
    tied: set[int] = set()
    while broken:
        for index in fixed_by_tie.pop(broken.pop(), ()):
            if index not in tied:
                tied.add(index)
                broken += _ties(diagnostics[index])
    return tied
