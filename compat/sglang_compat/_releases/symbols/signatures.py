"""The parameters of a function, and whether a call fits them."""

from __future__ import annotations

import ast
from collections.abc import Collection
from typing import Literal, NamedTuple

ParameterKind = Literal["positional", "either", "keyword", "*", "**"]


class Parameter(NamedTuple):
    name: str
    kind: ParameterKind
    required: bool


class Signature(NamedTuple):
    """Its text is Python's, without annotations and the values of defaults: `(a,/,b=,*,c,**d)`."""

    parameters: tuple[Parameter, ...]

    @classmethod
    def parse(cls, text: str) -> Signature:
        words = [word for word in text[1:-1].split(",") if word]
        kind: ParameterKind = "positional" if "/" in words else "either"
        parameters = []
        for word in words:
            if word == "/":
                kind = "either"
            elif word.startswith("**"):
                parameters.append(Parameter(word[2:], "**", required=False))
            elif word.startswith("*"):
                kind = "keyword"
                if word != "*":
                    parameters.append(Parameter(word[1:], "*", required=False))
            else:
                parameters.append(Parameter(word.rstrip("="), kind, not word.endswith("=")))
        return cls(tuple(parameters))

    @classmethod
    def of(cls, arguments: ast.arguments) -> Signature:
        by_position = [*arguments.posonlyargs, *arguments.args]
        required = len(by_position) - len(arguments.defaults)
        parameters = [
            Parameter(
                a.arg, "positional" if a in arguments.posonlyargs else "either", index < required
            )
            for index, a in enumerate(by_position)
        ]
        if arguments.vararg:
            parameters.append(Parameter(arguments.vararg.arg, "*", required=False))
        for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
            parameters.append(Parameter(argument.arg, "keyword", default is None))
        if arguments.kwarg:
            parameters.append(Parameter(arguments.kwarg.arg, "**", required=False))
        return cls(tuple(parameters))

    def __str__(self) -> str:
        def words(kind: ParameterKind) -> list[str]:
            if kind in ("*", "**"):
                return [kind + parameter.name for parameter in self._of(kind)]
            return [p.name if p.required else f"{p.name}=" for p in self._of(kind)]

        slash = ["/"] if words("positional") else []
        star = words("*") or (["*"] if words("keyword") else [])
        by_position = [*words("positional"), *slash, *words("either")]
        return f"({','.join([*by_position, *star, *words('keyword'), *words('**')])})"

    def _of(self, *kinds: ParameterKind) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.kind in kinds]

    def bound(self) -> Signature:
        """Without `self` or `cls`."""
        return Signature(self.parameters[1:]) if self._of("positional", "either") else self

    def fullest_call(self) -> tuple[int, list[str]]:
        """The arguments for `misfits` of a call that passes all, the optional ones by keyword."""
        slots = self._of("positional", "either")
        by_position = [p for p in slots if p.required or p.kind == "positional"]
        named = self._of("either", "keyword")
        return len(by_position), [p.name for p in named if p not in by_position]

    def misfits(
        self, positional: int, keywords: Collection[str], *, complete: bool = True
    ) -> list[str]:
        """Why a call would raise `TypeError`, as phrases that follow the function's name.

        A call with `*args` or `**kwargs` is not `complete`, so nothing is missing from it.
        """
        slots = self._of("positional", "either")
        filled = {parameter.name for parameter in slots[:positional]}
        named = {parameter.name for parameter in self._of("either", "keyword")}
        reasons = []
        if positional > len(slots) and not self._of("*"):
            reasons.append(f"takes at most {len(slots)} positional argument(s), not {positional}")
        for keyword in keywords:
            if keyword in named and keyword in filled:
                reasons.append(f"gets {keyword} twice")
            elif keyword not in named and not self._of("**"):
                reasons.append(f"takes no keyword {keyword}")
        given = filled | named.intersection(keywords)
        missing = [p.name for p in self.parameters if p.required and p.name not in given]
        if missing and complete:
            reasons.append(f"needs {', '.join(missing)}")
        return reasons
