"""Commands and dicts that a program puts together in steps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final, Literal, NamedTuple, TypeAlias

from ..branches import Branch, combined
from ..facts import Item, Keywords, Receiver, Word

# Following every use of a fragment would take quadratic time.
_MAX_EXPANSIONS = 12


class Unseen(NamedTuple):
    """Words or keys that cannot be seen."""

    reason: str
    may_override: bool = False  # its keys replace those of a dict, without an error
    removes: str | None = None  # a key that may not reach the receiver


COMPUTED_KEY = Unseen("one of its keys is computed", may_override=True)
END_OF_COMMAND: Final = "end of command"
Leaf: TypeAlias = Word | Item | Unseen | Literal["end of command"]


class Fragment:
    """An array, a list, a string or a dict, with everything that is ever added to it."""

    def __init__(self, name: str = "", is_dict: bool = False) -> None:
        self.name = name  # of its variable, for messages
        self.parts: list[tuple[Leaf | Fragment, Branch]] = []
        self.references = 0  # how often it is used, or put in another fragment
        self.is_used_by_other_code = False
        self.is_dict = is_dict
        self.is_prose = False
        self._expansions = 0

    def add(self, part: Leaf | Fragment, branch: Branch = ()) -> None:
        if isinstance(part, Fragment):
            part.references += 1
        self.parts.append((part, branch))

    def add_step(self, part: Word | Item | Fragment | Unseen, branch: Branch) -> None:
        """Adds to a fragment that already exists, and may have been used."""
        if self.references:
            self.add(Unseen(f"{self.name or 'it'} changes after it is used"))
        self.add(part, branch)

    def flattened(self, branch: Branch) -> Iterator[Piece]:
        """Its parts in order, each with the fragment that holds it. Each word gets its branch."""
        seen: set[Fragment] = set()
        itself: list[tuple[Leaf | Fragment, Branch]] = [(self, ())]
        pending = [(self, iter(itself), branch)]
        while pending:
            owner, parts, outer = pending[-1]
            part, added_in = next(parts, (None, ()))
            inner = combined(outer, added_in)
            if part is None:
                pending.pop()
            elif isinstance(part, (Word, Item)):
                yield Piece(part._replace(branch=combined(inner, part.branch)), owner)
            elif not isinstance(part, Fragment):
                yield Piece(part, owner)
            elif part in seen or part._expansions >= _MAX_EXPANSIONS:
                part.is_used_by_other_code = True
                yield Piece(Unseen(f"{part.name or 'a part of it'} is used many times"), owner)
            else:
                seen.add(part)
                part._expansions += 1
                if part.references > 1 or part.is_used_by_other_code:
                    yield Piece(Unseen(f"other code uses {part.name or 'these options'} too"), part)
                pending.append((part, iter(part.parts), inner))


class Use(NamedTuple):
    """The program runs or passes on `fragment`."""

    fragment: Fragment
    branch: Branch
    unseen: str = ""
    receiver: Receiver | None = None  # if there is none, its words must name one
    call: Keywords | None = None  # the call that gets a dict, without its items
    is_translated: bool = False  # by this library


class Piece(NamedTuple):
    part: Leaf
    owner: Fragment


def mark_used_by_other_code(fragments: list[Fragment]) -> None:
    """Marks these, and all that they hold."""
    pending, seen = list(fragments), set(fragments)
    while pending:
        fragment = pending.pop()
        fragment.is_used_by_other_code = True
        inner = {part for part, _ in fragment.parts if isinstance(part, Fragment)} - seen
        seen |= inner
        pending += inner
