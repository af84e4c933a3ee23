"""What the symbol table stores, and what a look-up returns."""

from __future__ import annotations

import re
from typing import Literal, NamedTuple, cast

from .signatures import Signature

Kind = Literal[
    "module",
    "class",
    "function",
    "value",
    "method",
    "classmethod",
    "staticmethod",
    "property",
    "field",  # annotated in a class, so perhaps only on its instances
    "attribute",  # not declared, but used on its instances; `lookup.find` passes over these
    "external",  # imported from another package
    "unknown",  # the source does not show whether the name exists
]
# In place of a module's or a class's details: it may have names that its source does not show.
OPEN = "open"
# It would be a third of the table, and no trainer of language models imports it.
DIFFUSION = "sglang.multimodal_gen"
_DETAILED = re.compile(r"sglang\.srt\.(?!(models|hardware_backend|multimodal|debug_utils)\b)")


def is_detailed(module: str) -> bool:
    """Whether its classes have their attributes and private members. For all, it is too much."""
    return bool(_DETAILED.match(module))


class Place(NamedTuple):
    """A module (`name` is empty), one of its names, or `Class.member`."""

    module: str
    name: str = ""

    @classmethod
    def parse(cls, text: str) -> Place:
        return cls(*text.split(":"))

    @property
    def text(self) -> str:
        return f"{self.module}:{self.name}" if self.name else self.module

    @property
    def path(self) -> str:
        return self.text.replace(":", ".")


class Binding(NamedTuple):
    """One name in one module or class, as it is stored.

    | `kind` | `detail` |
    | module | `OPEN`, or nothing |
    | class | its ancestors in the order of look-up, with `OPEN` for any that cannot be read |
    | function, method | its signature, unless a decorator may have changed it |
    | from | the module that defines the name, or the place if its name there differs |
    | import | the module that the name stands for |
    """

    kind: Kind | Literal["from", "import"]
    detail: str = ""
    conditional: bool = False
    abstract: bool = False
    unused: bool = False  # a method whose name SGLang never calls or mentions

    @classmethod
    def parse(cls, text: str) -> Binding:
        marked, _, detail = text.partition(" ")
        return cls(cast(Kind, marked.lstrip("?!~")), detail, *(mark in marked for mark in "?!~"))

    @property
    def text(self) -> str:
        marks = "?" * self.conditional + "!" * self.abstract + "~" * self.unused
        return f"{marks}{self.kind} {self.detail}".rstrip()

    def origin(self, name: str) -> Place | None:
        """Where the object is defined, if this binding of `name` imports it from SGLang."""
        if self.kind == "import":
            return Place(self.detail)
        if self.kind == "from":
            module, _, original = self.detail.partition(":")
            return Place(module, original or name)
        return None


class Symbol(NamedTuple):
    """What a path means on one release.

    `place` is the definition. `signature` is None where it is not certain. That of a class is its
    constructor's; that of a method keeps `self`, and that of a class method has no `cls`.
    A `conditional` name is bound on some machines only, or only after some call.
    """

    place: Place
    kind: Kind
    signature: Signature | None = None
    conditional: bool = False
