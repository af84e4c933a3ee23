"""Gathers the facts of one program while a reader goes through it."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from ..facts import Fact, OptionSet, Program, Token
from ..snippets import Snippet, Span
from .fragments import Fragment, Leaf, Use
from .option_sets import sort_into_sets


class Collector:
    def __init__(self) -> None:
        self.facts: list[Fact] = []
        self.tokens: list[Token] = []
        self.unseen = ""  # why no set of options in this program is known to be complete
        # Text in another language, for `readers.read` to hand to its reader.
        self.embedded: list[tuple[Literal["python", "yaml"], Snippet]] = []
        self._fragments: list[Fragment] = []
        self._uses: list[Use] = []

    def fragment(self, name: str = "", *parts: Leaf | Fragment, is_dict: bool = False) -> Fragment:
        self._fragments.append(Fragment(name, is_dict))
        for part in parts:
            self._fragments[-1].add(part)
        return self._fragments[-1]

    def use(self, use: Use) -> None:
        use.fragment.references += 1
        self._uses.append(use)

    def program(self, region: Span) -> Program:
        for fragment in self._fragments:
            if not fragment.references:
                self.use(Use(fragment, (), unseen="nothing here shows how it is used"))
        facts = [*self.facts, *sort_into_sets(self._uses)]
        for index, fact in enumerate(facts):
            if self.unseen and isinstance(fact, OptionSet):
                facts[index] = replace(fact, unseen=fact.unseen or self.unseen)
        return Program(region, tuple(facts), tuple(self.tokens))
