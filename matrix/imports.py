"""Reads which names can be imported from the SGLang modules that trainers use."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path

from sglang_compat._releases.evaluator import Definition, Package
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
        names = {**dict.fromkeys(_lazy_names(package, module), False), **_names(root, path)}
        table[module] = {}
        if path.name == "__init__.py":
            table[module]["children"] = _children(path.parent)
        for name, own in names.items():
            table[f"{module}:{name}"] = {} if own else {"borrowed": True}
    for module, record in list(table.items()):
        table.update({f"{module}:{child}": {} for child in record.pop("children", ())})
    return table


def _lazy_names(package: Package, module: str) -> list[str]:
    """What a module's `__getattr__` serves: the names that it, or a table it consults, spells."""
    scope = package.module(module)
    hook = scope.lookup("__getattr__") if scope else None
    if not isinstance(hook, Definition):
        return []
    spelled = (n for n in ast.walk(hook.node) if isinstance(n, (ast.Name, ast.Constant)))
    values = [hook.scope.evaluate(node) for node in spelled]
    names = [name for value in values for name in (value if isinstance(value, list) else [value])]
    return [name for name in names if isinstance(name, str) and name.isidentifier()]


def _file(root: Path, module: str) -> Path | None:
    base = root.joinpath(*module.split("."))
    return next((p for p in (base / "__init__.py", base.with_suffix(".py")) if p.is_file()), None)


def _children(folder: Path) -> list[str]:
    paths = (path for path in folder.iterdir() if path.suffix == ".py" or path.is_dir())
    return [path.stem for path in paths if not path.stem.startswith("__")]


def _names(root: Path, path: Path) -> dict[str, bool]:
    names: dict[str, bool] = {}
    for node in _executed(ast.parse(path.read_bytes()).body):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            names[node.name] = True
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            stored = (n for n in ast.walk(node) if isinstance(n, ast.Name))
            names.update({n.id: True for n in stored if isinstance(n.ctx, ast.Store)})
        elif isinstance(node, ast.ImportFrom):
            package = path.relative_to(root).parts[: -node.level] if node.level else ()
            source = ".".join(filter(None, [*package, node.module]))
            starred = _file(root, source) if node.names[0].name == "*" else None
            if starred:
                names.update(dict.fromkeys(_exported(root, starred), False))
            elif source.startswith("sglang"):
                names.update({alias.asname or alias.name: False for alias in node.names})
    return names


def _exported(root: Path, path: Path) -> list[str]:
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            if isinstance(node.value, (ast.List, ast.Tuple)):
                return [item.value for item in node.value.elts if isinstance(item, ast.Constant)]
    return [name for name in _names(root, path) if not name.startswith("_")]


def _executed(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        if isinstance(node, ast.If):
            typing_only = "TYPE_CHECKING" in ast.unparse(node.test)
            yield from _executed(node.orelse if typing_only else node.body + node.orelse)
        elif isinstance(node, ast.Try):
            handled = [step for handler in node.handlers for step in handler.body]
            yield from _executed(node.body + handled + node.orelse)
        else:
            yield node
