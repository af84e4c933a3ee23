"""What the readers find in a file. No fact depends on a release.

An `objection` says why something must not be edited, and is empty if it may be. `unseen` says why a
set may have more options than were found, and is empty if it is complete.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, NamedTuple, Protocol, TypeVar

from .._releases.symbols.signatures import Signature
from .branches import Branch, Test
from .snippets import Place, Span

# Stands in a word's text for whatever is filled in when the program runs.
EXPANDED = "\0"
SERVE_MODULE = "sglang.cli.serve"  # what `sglang serve` runs
UNKNOWN_RECEIVER = "nothing here shows that it reaches SGLang"
TRAINERS_CONFIG = "it is in another program's config"
_SIMPLE = re.compile(
    r"""f?(["']?)(\$\w+|\$\{\w+\}|\{[A-Za-z_][\w.]*\}|<[\w -]+>)\1"""
    r"|[A-Za-z_][\w.]*|str\([A-Za-z_][\w.]*\)"
)


@dataclass(frozen=True)
class Unknown:
    """A value that only running the code would tell."""

    source: str

    @property
    def is_simple(self) -> bool:
        """A bare variable can be shown. Anything else may hold a secret."""
        return bool(_SIMPLE.fullmatch(self.source))

    def __repr__(self) -> str:
        return self.source if self.is_simple else "..."


class Syntax(NamedTuple):
    """How the items of one command, call or mapping are written."""

    form: Literal["shell", "list", "keyword", "dict", "yaml", "json", "variable"]
    # What goes with a deleted item. Empty if an item can be neither deleted nor added.
    between: Literal["", "space", "comma", "strict comma", "dash"] = ""
    separator: str = ""  # what precedes an added item
    quote: str = ""


class Word(NamedTuple):
    """One word of a command."""

    text: str  # without quotes
    place: Place
    syntax: Syntax
    branch: Branch
    is_spread: bool = False  # it stands for any number of words
    objection: str = ""


class Item(NamedTuple):
    """A keyword, a key or a variable, with its value."""

    name: str
    value: object
    place: Place  # what deleting it deletes
    name_place: Place | None
    value_place: Place | None
    syntax: Syntax
    branch: Branch
    objection: str = ""


# "sglang": SGLang's own parser or constructor. "tool": one that adds options of its own.
# "trainer": a framework that hands them on. "guess": they look like SGLang's, and may go anywhere.
Receiver = Literal["sglang", "tool", "trainer", "guess"]


@dataclass(frozen=True)
class OptionSet:
    """Options that reach SGLang together."""

    position: int
    receiver: Receiver
    branch: Branch
    _: KW_ONLY
    unseen: str = ""
    prefix: str = ""  # "sglang-" in --sglang-tp-size


@dataclass(frozen=True)
class Flags(OptionSet):
    words: Sequence[Word]
    is_prose: bool = False  # ordinary words and placeholders may be among the flags


@dataclass(frozen=True)
class Keywords(OptionSet):
    items: Sequence[Item]
    is_for_an_engine: bool = False
    has_computed_keys: bool = False
    result_escapes: bool = False  # code that was not read may use the ServerArgs


@dataclass(frozen=True)
class ConfigKeys(OptionSet):
    """Keys that become flags. Nothing in the file shows which other options go with them."""

    items: Sequence[Item]
    is_loaded: bool = False  # a command gives the file to SGLang's own loader


class Variable(Item):
    """An environment variable that is set."""


class Import(NamedTuple):
    module: str
    name: str  # empty for `import module`
    position: int
    branch: Branch
    statement: int
    module_place: Place | None = None  # set where changing the module fixes this name alone
    # What happens if it fails: an exception, or a program that exits, or an `except` runs. That
    # sets the name to None, or gets it from somewhere else, or does anything else.
    failure: Literal["raises", "exits", "none", "fallback", "handled"] = "raises"
    fallback: Test = True  # whether the imports in that `except` work


class Source(NamedTuple):
    """One of the things that a name may be bound to."""

    path: str
    branch: Branch


class Arguments(NamedTuple):
    positional: int
    keywords: tuple[str, ...]
    is_complete: bool  # there is no *args or **kwargs


# That an object is of SGLang's class. "likely": it has one of SGLang's own names. "possible": its
# name is a common one, or the member alone shows the class, or another class may supply the member.
Evidence = Literal["certain", "likely", "possible"]
Access = Literal["read", "write", "call", "get"]  # get: getattr with a default


class MemberUse(NamedTuple):
    """`owner.name`, where the owner is one of SGLang's modules, classes or objects."""

    owners: tuple[Source, ...]
    name: str
    access: Access
    on_instance: bool
    evidence: Evidence
    position: int
    branch: Branch


class Call(NamedTuple):
    callees: tuple[Source, ...]
    arguments: Arguments
    on_instance: bool
    evidence: Evidence
    position: int
    branch: Branch


class Method(NamedTuple):
    name: str
    signature: Signature | None  # None under a decorator
    position: int


class Subclass(NamedTuple):
    """The program's own class, with one of SGLang's among its ancestors."""

    bases: tuple[Source, ...]
    methods: tuple[Method, ...]
    names: frozenset[str]  # all that it and its own ancestors define
    is_certain: bool  # it has no other base
    position: int
    branch: Branch


# "new": just constructed. "running": SGLang has resolved it. "namespace": a trainer's parsed flags.
# "parsed": the same, without a prefix.
Holder = Literal["new", "running", "any", "namespace", "parsed"]


class OptionUse(NamedTuple):
    """An attribute of a `ServerArgs`, or `args.sglang_name`."""

    name: str  # without the prefix
    access: Access
    holder: Holder
    position: int
    branch: Branch


class Reflection(NamedTuple):
    """Code that takes `ServerArgs` for a dataclass."""

    function: str
    position: int
    branch: Branch


class RouteUse(NamedTuple):
    path: str
    position: int
    branch: Branch
    alternatives: tuple[str, ...] = ()  # routes that are tried beside it
    sent_by: str = ""  # the helper that sends it, or how the start of its URL is written
    is_a_method: bool = False  # of an engine, or else of an object that may be one (`sent_by`)


class Request(NamedTuple):
    """The body of a request. A sampling parameter is named as in the table of routes."""

    path: str
    items: tuple[Item, ...]
    branch: Branch
    is_certain: bool  # SGLang gets it, and gets it as it is written


class Quoted(NamedTuple):
    """A string that is the name of an option, or of a key of a reply."""

    name: str
    position: int
    branch: Branch


class DraftConfig(NamedTuple):
    text: str
    branch: Branch = ()


class ConfigUse(NamedTuple):
    """A launch command's `--config`."""

    path: str
    branch: Branch
    is_sglangs_loader: bool
    has_other_options: bool
    is_shared: bool = False  # the script names the file somewhere else too


class Token(NamedTuple):
    """A word of shell text. A fix must leave every token that it does not edit as it is."""

    place: Place
    meaning: str


class TranslatesVariables(NamedTuple):
    """The program calls or starts this library."""

    branch: Branch = ()


class Unparsed(NamedTuple):
    reason: str  # as for `findings.not_checked`
    position: int
    branch: Branch = ()


class Fact(Protocol):
    @property
    def branch(self) -> Branch: ...


_Kind = TypeVar("_Kind", bound=Fact)


class Program(NamedTuple):
    """The facts of one script, module or code block."""

    region: Span
    facts: tuple[Fact, ...]
    tokens: tuple[Token, ...]
    branch: Branch = ()

    def all(self, kind: type[_Kind]) -> list[_Kind]:
        return [fact for fact in self.facts if isinstance(fact, kind)]
