"""Reads which names can be imported from the SGLang modules that trainers use."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path

from sglang_compat._releases.evaluator import Definition, Package, Scope, last_word
from sglang_compat._releases.records import Record

from .paths import MATRIX


def read_imports(root: Path) -> dict[str, Record]:
    """`module` for each module on the list, `module:name` for each of its names.

    A name that the module merely imports from elsewhere is recorded as borrowed: it resolves,
    but is not offered as a home.
    """
    listed = (MATRIX / "imported-modules.txt").read_text().splitlines()
    package = Package(root)
    table: dict[str, Record] = {}
    for module in (line for line in listed if line and not line.startswith("#")):
        path = _file(root, module)
        if path is None:
            if root.joinpath(*module.split(".")).is_dir():
                table[module] = {"children": _children(root.joinpath(*module.split(".")))}
            continue
        names = {**dict.fromkeys(_lazy_names(package, module), False), **_names(package, module)}
        table[module] = {}
        if path.name == "__init__.py":
            table[module]["children"] = _children(path.parent)
        for name, own in names.items():
            table[f"{module}:{name}"] = {} if own else {"borrowed": True}
    for module, record in list(table.items()):
        table.update({f"{module}:{child}": {} for child in record.pop("children", ())})
    return table


def _lazy_names(package: Package, module: str) -> list[str]:
    """What the module's own `__getattr__` serves."""
    scope = package.module(module)
    hook = scope.lookup("__getattr__") if scope else None
    return (
        _spelled(hook.node, hook.scope)
        if isinstance(hook, Definition) and hook.scope is scope
        else []
    )


def _file(root: Path, module: str) -> Path | None:
    base = root.joinpath(*module.split("."))
    return next((p for p in (base / "__init__.py", base.with_suffix(".py")) if p.is_file()), None)


def _children(folder: Path) -> list[str]:
    paths = (path for path in folder.iterdir() if path.suffix == ".py" or any(path.glob("**/*.py")))
    return [path.stem for path in paths if not path.stem.startswith("__")]


def _names(package: Package, module: str) -> dict[str, bool]:
    """Each name that the module binds, and whether it defines the name itself."""
    scope, names = package.module(module), {}
    for node in _executed(scope.body if scope else []):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            names[node.name] = True
        elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            bound = (n for target in targets for n in ast.walk(target) if isinstance(n, ast.Name))
            names.update({n.id: True for n in bound if isinstance(n.ctx, ast.Store)})
        elif isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            names.update(dict.fromkeys(_exported(package, node.module or ""), False))
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            names.update({a.asname or a.name.partition(".")[0]: False for a in node.names})
    return names


def _exported(package: Package, module: str) -> list[str]:
    """What `from module import *` brings."""
    scope = package.module(module)
    if scope is None:
        return []
    if isinstance(listed := scope.lookup("__all__"), list):
        return listed
    # A computed `__all__` is every public name, less those in the tables that it consults.
    computed = [
        n for n in scope.body if isinstance(n, ast.Assign) and last_word(n.targets[0]) == "__all__"
    ]
    withheld = {name for node in computed for name in _spelled(node, scope)}
    consulted = {n.id for node in computed for n in ast.walk(node) if isinstance(n, ast.Name)}
    for node in scope.body:
        match node:
            case ast.Assign([ast.Subscript(ast.Name(table), ast.Constant(str(key)))]):
                withheld.update([key] if table in consulted else [])
    return [name for name in _names(package, module) if name[0] != "_" and name not in withheld]


def _spelled(node: ast.AST, scope: Scope) -> list[str]:
    """The names that `node`, or a table that it consults, spells out."""
    parts = (n for n in ast.walk(node) if isinstance(n, (ast.Name, ast.Constant)))
    values = [scope.evaluate(part) for part in parts]
    names = [name for value in values for name in (value if isinstance(value, list) else [value])]
    return [name for name in names if isinstance(name, str) and name.isidentifier()]


def _executed(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        if isinstance(node, ast.If):
            skipped = any(word in ast.unparse(node.test) for word in ("TYPE_CHECKING", "__main__"))
            yield from _executed(node.orelse if skipped else node.body + node.orelse)
        elif isinstance(node, ast.Try):
            handled = [step for handler in node.handlers for step in handler.body]
            yield from _executed(node.body + handled + node.orelse)
        else:
            yield node
