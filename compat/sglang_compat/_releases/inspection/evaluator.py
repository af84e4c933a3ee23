"""Works out the value of an expression in SGLang's source without running any of it."""

from __future__ import annotations

import ast
import operator
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

_OPERATORS: dict[type, Callable[[object, object], object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.LShift: operator.lshift,
}
_COLLECTORS = ("list", "set", "sorted", "tuple", "frozenset")


class Opaque(NamedTuple):
    """A value that only running the code would tell. `name` is the last word of its expression."""

    name: str


class Definition(NamedTuple):
    """A class or function, with the scope that its body sees."""

    node: ast.ClassDef | ast.FunctionDef
    scope: Scope

    @property
    def name(self) -> str:
        return self.node.name

    def inner(self) -> Scope:
        return Scope(self.scope.package, self.node.body, self.scope)


class Package:
    """The folder that holds `sglang/`. Modules are parsed on first use."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._modules: dict[str, Scope | None] = {}

    def module(self, name: str) -> Scope | None:
        if name not in self._modules:
            base = self.root.joinpath(*name.split("."))
            paths = [p for p in (base.with_suffix(".py"), base / "__init__.py") if p.is_file()]
            found = paths and name.partition(".")[0] == "sglang"
            self._modules[name] = Scope(self, self._parse(paths[0])) if found else None
        return self._modules[name]

    def _parse(self, path: Path) -> list[ast.stmt]:
        body = ast.parse(path.read_bytes()).body
        for node in body:
            if isinstance(node, ast.ImportFrom) and node.level:
                package = path.relative_to(self.root).parts[: -node.level]
                node.module = ".".join(filter(None, [*package, node.module]))
        return body


class Scope:
    """The names that a block binds unconditionally."""

    def __init__(self, package: Package, body: list[ast.stmt], outer: Scope | None = None) -> None:
        self.package, self.body, self.outer = package, body, outer
        self.known: dict[str, object] = {}
        self._bindings: dict[str, ast.AST | tuple[str, str]] = {}
        self._starred: list[str] = []
        for node in body:
            if isinstance(node, (ast.ClassDef, ast.FunctionDef)):
                self._bindings[node.name] = node
            elif isinstance(node, ast.ImportFrom) and node.module:
                if node.names[0].name == "*":
                    self._starred.append(node.module)
                for alias in node.names:
                    self._bindings[alias.asname or alias.name] = (node.module, alias.name)
            elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                # The first binding stands: `ServerArgs` is a class, and later a struct made of it.
                if isinstance(target, ast.Name):
                    self._bindings.setdefault(target.id, node.value)

    def lookup(self, name: str) -> object:
        if name not in self.known:
            self.known[name] = Opaque(name)  # ends a cycle
            self.known[name] = self._bound(name)
        return self.known[name]

    def _bound(self, name: str) -> object:
        binding = self._bindings.get(name)
        if isinstance(binding, (ast.ClassDef, ast.FunctionDef)):
            return Definition(binding, self)
        if isinstance(binding, ast.expr):
            return self.evaluate(binding)
        if isinstance(binding, tuple):
            module = self.package.module(binding[0])
            return module.lookup(binding[1]) if module else Opaque(name)
        if self.outer:
            return self.outer.lookup(name)
        modules = (self.package.module(starred) for starred in self._starred)
        return next((m.lookup(name) for m in modules if m and name in m._bindings), Opaque(name))

    def evaluate(self, node: ast.expr) -> Any:
        """Collections come back as lists, and a dict as the list of its keys."""
        try:
            return self._evaluate(node)
        except (TypeError, IndexError):
            return Opaque(last_word(node))

    def _evaluate(self, node: ast.expr) -> object:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.lookup(name)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return self._items(items)
            case ast.Dict(keys) if all(keys):
                return self._items(key for key in keys if key)
            case ast.UnaryOp(ast.USub(), operand):
                return -self.evaluate(operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._plain(left), self._plain(right))
            case ast.Subscript(value, index):
                return self._plain(value)[self._plain(index)]
            case ast.Attribute(ast.Name("sys"), "maxsize"):
                return sys.maxsize
            case ast.Attribute(value, name):
                owner = self.evaluate(value)
                return owner.inner().lookup(name) if isinstance(owner, Definition) else Opaque(name)
            case ast.Call():
                return self._call(node)
            case ast.ListComp(item, [loop]) if ast.unparse(item).endswith(".name.lower()"):
                return [name.lower() for name in _members(self.evaluate(loop.iter))]
        return Opaque(last_word(node))

    def _plain(self, node: ast.expr) -> Any:
        value = self.evaluate(node)
        if isinstance(value, (Opaque, Definition)):
            raise TypeError(value.name)
        return value

    def _items(self, nodes: Iterable[ast.expr]) -> list[object]:
        items: list[object] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self._plain(node.value)
            else:
                items.append(self.evaluate(node))
        return items

    def _call(self, node: ast.Call) -> object:
        name = last_word(node)
        if name in _COLLECTORS:
            return self.evaluate(node.args[0]) if node.args else []
        if name == "keys" and isinstance(node.func, ast.Attribute):
            return self.evaluate(node.func.value)
        if name == "field":
            return self._field_default({word.arg: word.value for word in node.keywords})
        function = self.evaluate(node.func) if not node.args and not node.keywords else None
        # Only a private helper's last `return` is followed; a public one may probe the machine.
        if isinstance(function, Definition) and name.startswith("_"):
            last = function.node.body[-1]
            if isinstance(last, ast.Return) and last.value:
                return function.inner().evaluate(last.value)
        return Opaque(name)

    def _field_default(self, keywords: dict[str | None, ast.expr]) -> object:
        match keywords:
            case {"default": value} | {"default_factory": ast.Lambda(body=value)}:
                return self.evaluate(value)
            case {"default_factory": ast.Name("list")}:
                return []
        return Opaque("field")


def _members(enum: object) -> list[str]:
    if not isinstance(enum, Definition):
        raise TypeError(enum)
    return [last_word(node.targets[0]) for node in enum.node.body if isinstance(node, ast.Assign)]


def last_word(node: ast.expr) -> str:
    """`loads` for `json.loads`, `f` for `f(x)`."""
    if isinstance(node, ast.Call):
        return last_word(node.func)
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""
