"""Gathers the facts of one program while a reader goes through it."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from ..facts import Fact, OptionSet, Program, Token
from ..snippets import Snippet, Span
from .fragments import Fragment, Use
from .option_sets import sort_into_sets


class Collector:
    def __init__(self) -> None:
        self.facts: list[Fact] = []
        self.tokens: list[Token] = []
        self.uses_this_library = False
        self.unseen = ""  # why no set of options in this program is known to be complete
        # Text in another language, for `readers.read` to hand to its reader.
        self.embedded: list[tuple[Literal["python", "yaml"], Snippet]] = []
        self._fragments: list[Fragment] = []
        self._uses: list[Use] = []

    def fragment(self, name: str = "") -> Fragment:
        self._fragments.append(Fragment(name))
        return self._fragments[-1]

    def use(self, use: Use) -> None:
        use.fragment.references += 1
        self._uses.append(use)

    def program(self, region: Span) -> Program:
        for fragment in self._fragments:
            if not fragment.references:
                self.use(Use(fragment, (), unseen="nothing here shows how it is used"))
        found = sort_into_sets(self._uses)
        facts = [
            replace(fact, unseen=fact.unseen or self.unseen)
            if isinstance(fact, OptionSet)
            else fact
            for fact in (*self.facts, *found.facts)
        ]
        uses_this_library = self.uses_this_library or found.runs_this_library
        return Program(region, tuple(facts), tuple(self.tokens), uses_this_library)
