"""Gathers the facts of one program while a reader goes through it."""

from __future__ import annotations

from typing import Literal

from ..branches import Branch
from ..facts import (
    Call,
    Import,
    MemberUse,
    OptionSet,
    OptionUse,
    Program,
    Receiver,
    Reflection,
    RouteUse,
    Token,
    Unchecked,
    Variable,
)
from ..snippets import Snippet, Span
from .fragments import Fragment
from .option_sets import Use, sort_into_sets


class Collector:
    def __init__(self) -> None:
        self.option_sets: list[OptionSet] = []
        self.variables: list[Variable] = []
        self.imports: list[Import] = []
        self.members: list[MemberUse] = []
        self.calls: list[Call] = []
        self.option_uses: list[OptionUse] = []
        self.reflections: list[Reflection] = []
        self.routes: list[RouteUse] = []
        self.tokens: list[Token] = []
        self.unchecked: list[Unchecked] = []
        self.uses_this_library = False
        self.gap = ""  # why no set of options in this program is known to be complete
        # Text in another language, for `readers.read` to hand to its reader.
        self.embedded: list[tuple[Literal["python", "yaml"], Snippet]] = []
        self._fragments: list[Fragment] = []
        self._uses: list[Use] = []

    def fragment(self, name: str = "") -> Fragment:
        self._fragments.append(Fragment(name))
        return self._fragments[-1]

    def use(
        self,
        fragment: Fragment,
        branch: Branch,
        *,
        gap: str = "",
        receiver: Receiver | None = None,
        position: int | None = None,
        result_escapes: bool = False,
        is_for_an_engine: bool = False,
        is_translated: bool = False,
    ) -> None:
        """The program runs or passes on `fragment`. With no `receiver`, its words must name one."""
        fragment.references += 1
        self._uses.append(
            Use(
                fragment,
                branch,
                gap,
                receiver,
                position,
                result_escapes,
                is_for_an_engine,
                is_translated,
            )
        )

    def program(self, region: Span) -> Program:
        for fragment in self._fragments:
            if not fragment.references:
                self.use(fragment, (), gap="nothing here shows how it is used")
        found = sort_into_sets(self._uses)
        return Program(
            region=region,
            option_sets=tuple(
                each._replace(gap=each.gap or self.gap)
                for each in (*self.option_sets, *found.option_sets)
            ),
            variables=tuple(self.variables),
            imports=(*self.imports, *found.modules),
            members=tuple(self.members),
            calls=tuple(self.calls),
            option_uses=tuple(self.option_uses),
            reflections=tuple(self.reflections),
            routes=tuple(self.routes),
            configs=tuple(found.configs),
            tokens=tuple(self.tokens),
            unchecked=tuple(self.unchecked),
            uses_this_library=self.uses_this_library or found.runs_this_library,
        )
