"""Reads what a module offers through `__all__` and through its own `__getattr__`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .symbol_definitions import dotted


class LazyExports(NamedTuple):
    """Each name with the modules that it may come from. `complete`: any other name is refused."""

    sources: dict[str, list[str]]
    complete: bool


def _table(node: ast.expr, tree: ast.Module) -> ast.expr | None:
    """The literal behind a name, or inside a call like `frozenset(...)`."""
    match node:
        case ast.Call(ast.Name("frozenset" | "set" | "list" | "tuple" | "sorted"), [inner]):
            return _table(inner, tree)
        case ast.Name(name):
            values = [value for target, value in _assignments(tree) if dotted(target) == name]
            return _table(values[0], tree) if len(values) == 1 else None
    return node


def _assignments(tree: ast.Module) -> Iterator[tuple[ast.expr, ast.expr]]:
    for node in tree.body:
        if isinstance(node, ast.Assign):
            yield node.targets[0], node.value
        elif isinstance(node, ast.AnnAssign) and node.value:
            yield node.target, node.value


def _strings(node: ast.AST) -> list[str]:
    constants = (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


def literal_names(node: ast.expr, tree: ast.Module) -> list[str] | None:
    """The strings of a collection, or the keys of a dict. None if any is computed."""
    names: list[str] = []
    match _table(node, tree):
        case ast.Constant(str(name)):
            return [name]
        case ast.List(items) | ast.Tuple(items) | ast.Set(items) | ast.Dict(items):
            for item in items:
                if not (isinstance(item, ast.Constant) and isinstance(item.value, str)):
                    return None
                names.append(item.value)
        case _:
            return None
    if isinstance(node, ast.Name):
        for target, _ in _assignments(tree):
            if isinstance(target, ast.Subscript) and dotted(target.value) == node.id:
                names += _strings(target.slice)
    return names


def computed_exclusions(value: ast.expr, tree: ast.Module) -> set[str]:
    """A computed `__all__` is every public name, less those that it tests with `not in`."""
    tests = (node for node in ast.walk(value) if isinstance(node, ast.Compare))
    tables = (test.comparators[0] for test in tests if isinstance(test.ops[0], ast.NotIn))
    return {name for table in tables for name in literal_names(table, tree) or ()}


def _grows(table: str, tree: ast.Module) -> bool:
    for node in ast.walk(tree) if table else ():
        match node:
            case ast.Subscript(ast.Name(name), _, ast.Store()) if name == table:
                return True
            case ast.Attribute(ast.Name(name), "update" | "add" | "setdefault") if name == table:
                return True
    return False


def read_lazy_exports(
    hook: ast.FunctionDef, tree: ast.Module, absolute: Callable[[str], str]
) -> LazyExports:
    argument = hook.args.args[0].arg
    imported = []
    tables: list[ast.expr] = []
    refuses_others = isinstance(hook.body[-1], ast.Raise)
    readable = True
    for node in ast.walk(hook):
        match node:
            case ast.ImportFrom(module, aliases, level):
                base = absolute("." * level + (module or ""))
                imported += [base, *(f"{base}.{alias.name}" for alias in aliases)]
            case ast.Compare(ast.Name(name), [test], [table]) if name == argument:
                tables.append(table)
                refuses_others |= isinstance(test, (ast.NotIn, ast.NotEq))
            case ast.Call(ast.Attribute(table, "get"), [ast.Name(name)]) if name == argument:
                tables.append(table)
                refuses_others = True
            case ast.Attribute(ast.Name(name)) if name == argument:
                readable = False  # such as name.startswith(...)
    sources: dict[str, list[str]] = {}
    for table in tables:
        names = literal_names(table, tree)
        readable &= names is not None and not _grows(dotted(table), tree)
        sources.update(dict.fromkeys(names or (), imported))
        literal = _table(table, tree)
        if names and isinstance(literal, ast.Dict):
            for key, value in zip(names, literal.values, strict=False):
                sources[key] = [*map(absolute, _strings(value)[:1]), *imported]
    raises = any(isinstance(node, ast.Raise) for node in ast.walk(hook))
    return LazyExports(sources, bool(tables) and readable and refuses_others and raises)
