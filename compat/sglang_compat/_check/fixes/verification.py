"""Compares the facts of a fixed file with those of the original."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence

from ..._options import identical
from ..._options.rules import Values
from ..facts import Call, Import, OptionSet, Program, RouteUse, Unparsed, Variable
from ..findings import Splice
from ..options.mismatches import translated
from ..options.reading import read_options, views
from ..project import Target


def means_the_same(
    old: Program, new: Program, splices: Sequence[Splice], targets: Sequence[Target]
) -> bool:
    if _outline(old) != _outline(new) or not _keeps_other_words(old, new, splices):
        return False
    # A release that takes both spellings leaves each as it is, so one release must agree.
    for old_set, new_set in zip(old.all(OptionSet), new.all(OptionSet), strict=True):
        if all(_options(old_set, target) != _options(new_set, target) for target in targets):
            return False
    return any(list(_variables(old, each)) == list(_variables(new, each)) for each in targets)


def _outline(program: Program) -> object:
    sets = [(type(s), s.receiver, s.unseen, len(s.branch)) for s in program.all(OptionSet)]
    return sets, [len(program.all(kind)) for kind in (Import, RouteUse, Call, Unparsed)]


def _keeps_other_words(old: Program, new: Program, splices: Sequence[Splice]) -> bool:
    """Each word that was not edited is still there, in the same order and the same role."""
    later = (token.meaning for token in new.tokens)  # `in` consumes it, which checks the order
    for token in old.tokens:
        start, end = token.place.in_file
        index = bisect_right(splices, start, key=lambda splice: splice.end)
        is_edited = index < len(splices) and splices[index].start < end
        ends_an_insertion = index > 0 and splices[index - 1].start == start
        if not is_edited and not ends_an_insertion and token.meaning not in later:
            return False
    return True


def _options(option_set: OptionSet, target: Target) -> list[Values]:
    reading, refused = read_options(option_set, target)
    meanings: list[Values] = [{"refused": len(refused)}]
    for _, given in list(views(reading)) or [([], {})]:
        values = {name: option.value for name, option in given.items()}
        meant = translated(values, reading.release, reading.source)
        fields = reading.release.fields  # a flag is left out to give its default
        defaults = {n for n in meant if n in fields and identical(fields[n].default, meant[n])}
        meanings.append({name: meant[name] for name in meant.keys() - defaults})
    return meanings


def _variables(program: Program, target: Target) -> Iterator[tuple[str, object, int]]:
    for item in program.all(Variable):
        meant = translated({item.name: item.value}, target.release, target.source)
        yield from ((name, value, len(item.branch)) for name, value in meant.items())
