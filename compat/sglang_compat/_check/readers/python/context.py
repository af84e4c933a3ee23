"""The state that the parts of the Python reader share."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple, Protocol

from ...branches import Block, Branch
from ...facts import Import, Source
from ..collector import Collector
from ..fragments import Fragment
from ..shell import ShellReader
from .source import PythonSource, last_name
from .values import Imported, Scope, Value

PASSED_ON = "code that is not followed may add options"


class Evaluate(Protocol):
    def __call__(self, context: Context, node: ast.expr, hint: str = "") -> Value: ...


class Guard(NamedTuple):
    """What the `except ImportError` around the current statement does."""

    sets_to_none: frozenset[str]
    has_fallback: bool

    def applied_to(self, found: Import, local_name: str) -> Import:
        if local_name in self.sets_to_none and not self.has_fallback:
            return found._replace(failure="none")
        return found._replace(failure="fallback" if self.has_fallback else "handled")


class Context:
    source: PythonSource
    function: ast.AST  # the one that is being read, or the module

    def __init__(self, collector: Collector, evaluate: Evaluate) -> None:
        self.collector, self._evaluate = collector, evaluate
        self.shell = ShellReader(collector)
        self.scope = self.module_scope = Scope(None)
        self.guard: Guard | None = None
        self.imports_sglang = False
        self._unused: dict[ast.AST, set[ast.AST]] = {}
        self.attributes = Scope(None)  # those of `self`, in the class that is being read
        self.base_class: Imported | None = None  # if it is one of SGLang's
        self.branch: Branch = ()
        self.defined: set[str] = set()  # the functions, methods and fields of this file
        self.names_routes = True  # False where a path is served or compared, and not requested

    def evaluate(self, node: ast.expr, hint: str = "") -> Value:
        """`hint` is the name that the value is given: a variable, a keyword or a key."""
        return self._evaluate(self, node, hint)

    def pass_on(self, value: Value) -> None:
        """The value goes to code that is not followed."""
        if isinstance(value, Fragment):
            self.collector.use(value, self.branch, gap=PASSED_ON)

    def import_module(
        self, module: str, position: int, failure: Literal["raises", "handled"]
    ) -> Imported:
        found = Import(module, "", position, self.branch, position, failure=failure)
        self.collector.imports.append(self.guard.applied_to(found, "") if self.guard else found)
        return Imported((Source(module, self.branch),))

    def may_escape(self, call: ast.Call) -> bool:
        """Whether code may use what the call returns."""
        if self.function not in self._unused:
            self._unused[self.function] = _unused_results(self.function)
        return call not in self._unused[self.function]

    def evaluate_children(self, node: ast.AST) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.pass_on(self.evaluate(child))
            elif child._fields:
                self.evaluate_children(child)

    @contextmanager
    def inside(self, *blocks: Block) -> Iterator[None]:
        outside, self.branch = self.branch, (*self.branch, *blocks)
        try:
            yield
        finally:
            self.branch = outside

    @contextmanager
    def without_routes(self) -> Iterator[None]:
        before, self.names_routes = self.names_routes, False
        try:
            yield
        finally:
            self.names_routes = before


def _unused_results(function: ast.AST) -> set[ast.AST]:
    """Calls whose result is dropped, only handed to a launcher, or put in a name that is too."""
    unused: set[ast.AST] = set()
    assigned: dict[ast.AST, str] = {}
    reads: list[ast.Name] = []
    for node in ast.walk(function):
        match node:
            case ast.Expr(value):
                unused.add(value)
            case ast.Assign([ast.Name(name)], value):
                assigned[value] = name
            case ast.Call() if last_name(node) in ("Engine", "launch_server"):
                unused.update([*node.args, *(keyword.value for keyword in node.keywords)])
            case ast.Name(_, ast.Load()):
                reads.append(node)
    read = {name.id for name in reads if name not in unused}
    return unused | {value for value, name in assigned.items() if name not in read}
