"""Reads the options, flags, choices and declared variables from SGLang's source."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..catalogue.records import (
    OLD_PREFIX,
    OptionTables,
    VariableRecord,
    add_argument,
    field_record,
    implied_flag,
)
from .evaluator import Definition, Opaque, Package, Scope, last_word

_CONTAINERS = {"list": "list", "tuple": "list", "set": "list", "sequence": "list", "dict": "dict"}
_SCALARS = ("bool", "int", "float", "str")
_VARIABLE_TYPES = {"EnvBool": "bool", "EnvInt": "int", "EnvFloat": "float"}
_NAMED = ("action", "type", "type_parser")  # keywords whose value matters only by its name
_READ = ("dest", "nargs", "const", "const_value", "choices", "aliases", "cli_name", "no_cli")


class UnreadableSourceError(Exception):
    """`ServerArgs` is built in a way that this reader does not follow."""


def read_server_args(root: Path) -> OptionTables:
    """`root` is the folder that holds `sglang/`."""
    module = Package(root).module("sglang.srt.server_args")
    server_args = module.lookup("ServerArgs") if module else None
    if not isinstance(server_args, Definition) or not server_args.node.body:
        raise UnreadableSourceError("no class ServerArgs in sglang.srt.server_args")
    groups = server_args.scope.lookup("_INPUT_NAMESPACES")
    classes = [*groups, server_args] if isinstance(groups, list) else [server_args]
    declarations = [found for cls in classes for found in _declarations(cls)]
    tables: OptionTables = {"fields": {}, "flags": {}, "choices": {}}
    for node, scope in declarations:
        default = scope.evaluate(node.value) if node.value else Opaque("required")
        tables["fields"][last_word(node.target)] = field_record(_types(node.annotation), default)
    if "model_path" not in tables["fields"]:
        raise UnreadableSourceError("ServerArgs declares no model_path")
    for node, scope in declarations:
        _add_annotated_flag(tables, node, scope)
    add_cli_args = server_args.inner().lookup("add_cli_args")
    if isinstance(add_cli_args, Definition):
        _add_written_flags(tables, add_cli_args.node.body, add_cli_args.inner())
    return tables


def read_declared(root: Path) -> dict[str, VariableRecord]:
    """What `environ.py` says. A declaration alone does not mean that anything reads the name."""
    module = Package(root).module("sglang.srt.environ")
    envs = module.lookup("Envs") if module else None
    if module is None or not isinstance(envs, Definition):
        return {}
    table: dict[str, VariableRecord] = {}
    for node in envs.node.body:
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
            kind = _VARIABLE_TYPES.get(last_word(node.value).removesuffix("WithAlias"), "str")
            record: VariableRecord = {"type": kind}
            table[last_word(node.targets[0])] = record
            default = module.evaluate(node.value.args[0]) if node.value.args else None
            if isinstance(default, (bool, int, float, str)):
                record["default"] = default
    removed = module.lookup("REMOVED_ENVS")
    if isinstance(removed, list):
        table.update({name: {"rejected": True} for name in [*removed, OLD_PREFIX]})
    return table


def _declarations(cls: object) -> Iterator[tuple[ast.AnnAssign, Scope]]:
    if not isinstance(cls, Definition) or not isinstance(cls.node, ast.ClassDef):
        raise UnreadableSourceError(f"cannot find the fields of {getattr(cls, 'name', cls)}")
    for base in cls.node.bases:
        if last_word(base) not in ("Struct", "object"):
            yield from _declarations(cls.scope.evaluate(base))
    for node in cls.node.body:
        if isinstance(node, (ast.If, ast.Try)):
            raise UnreadableSourceError(f"{cls.name} declares fields conditionally")
        if isinstance(node, ast.AnnAssign) and _is_argument(node):
            yield node, cls.scope


def _is_argument(node: ast.AnnAssign) -> bool:
    outer = node.annotation.value if isinstance(node.annotation, ast.Subscript) else node.annotation
    keywords = node.value.keywords if isinstance(node.value, ast.Call) else []
    return last_word(outer) != "ClassVar" and "init=False" not in map(ast.unparse, keywords)


def _subscript(node: ast.expr) -> tuple[str, list[ast.expr]]:
    """`("Union", [a, b])` for `Union[a, b]` and `a | b`."""
    if isinstance(node, ast.BinOp):
        return "Union", [node.left, node.right]
    if not isinstance(node, ast.Subscript):
        return last_word(node), []
    inner = node.slice
    return last_word(node.value), inner.elts if isinstance(inner, ast.Tuple) else [inner]


def _types(node: ast.expr) -> list[str]:
    name, arguments = _subscript(node)
    if name in ("A", "Annotated"):
        return _types(arguments[0])
    if name in ("Union", "Optional"):
        kinds = [kind for argument in arguments for kind in _types(argument)]
        return [*kinds, "None"] if name == "Optional" else kinds
    if name == "Literal":
        values = [a.value if isinstance(a, ast.Constant) else "" for a in arguments]
        return ["None" if value is None else type(value).__name__ for value in values]
    if isinstance(node, ast.Constant) and node.value is None:
        return ["None"]
    if name.lower() == "list" and arguments and last_word(arguments[0]) == "int":
        return ["list[int]"]
    return [name if name in _SCALARS else _CONTAINERS.get(name.lower(), "object")]


def _keywords(pairs: Iterator[tuple[str | None, ast.expr]], scope: Scope) -> dict[str, object]:
    found: dict[str, object] = {}
    for name, value in pairs:
        if name in _NAMED:
            found[name] = value.value if isinstance(value, ast.Constant) else last_word(value)
        elif name in _READ:
            found[name] = scope.evaluate(value)
        elif name == "error_message":
            found[name] = True
        elif name == "action_kwargs" and isinstance(value, ast.Dict):
            keys = (scope.evaluate(key) if key else None for key in value.keys)
            found.update(_keywords(zip(keys, value.values, strict=True), scope))
    return found


def _call_keywords(call: ast.Call, scope: Scope) -> dict[str, Any]:
    return _keywords(((word.arg, word.value) for word in call.keywords), scope)


def _add_annotated_flag(tables: OptionTables, node: ast.AnnAssign, scope: Scope) -> None:
    """From 0.5.14 a field annotated with help text or `Arg(...)` makes its own flag."""
    wrapper, arguments = _subscript(node.annotation)
    notes = [a for a in arguments[1:] if not isinstance(a, ast.Call) or last_word(a) != "NS"]
    if wrapper not in ("A", "Annotated") or not notes:
        return
    argument = _call_keywords(notes[0], scope) if isinstance(notes[0], ast.Call) else {}
    if argument.get("no_cli"):
        return
    field = argument["dest"] = last_word(node.target)
    if "action" not in argument:
        _infer_syntax(argument, arguments[0], scope)
    names = [argument.get("cli_name") or implied_flag(field), *argument.get("aliases", ())]
    add_argument(tables, names, argument)


def _infer_syntax(argument: dict[str, object], annotation: ast.expr, scope: Scope) -> None:
    name, inner = _subscript(annotation)
    others = [item for item in inner if _types(item) != ["None"]]
    if name in ("Union", "Optional") and len(others) == 1:
        name, inner = _subscript(others[0])
    if name == "Literal":
        argument.setdefault("choices", [scope.evaluate(item) for item in inner])
        name = type(scope.evaluate(inner[0])).__name__
    elif name in ("list", "List") and "type_parser" not in argument:
        argument.setdefault("nargs", "+")
        name = last_word(inner[0]) if inner else "str"
    elif name == "bool":
        argument["action"] = "store_true"
    argument["type"] = argument.get("type_parser", name)


def _add_written_flags(tables: OptionTables, body: list[ast.stmt], scope: Scope) -> None:
    for node in body:
        match node:
            case ast.Expr(ast.Call(ast.Attribute(_, "add_argument"), names) as call):
                flags = [scope.evaluate(name) for name in names]
                if all(isinstance(flag, str) for flag in flags):
                    add_argument(tables, flags, _call_keywords(call, scope))
            case ast.For(ast.Tuple([ast.Name(key), _]), ast.Call(ast.Attribute(table, "items"))):
                keys = scope.evaluate(table)
                for value in keys if isinstance(keys, list) else ():
                    turn = Scope(scope.package, [], scope)
                    turn.known[key] = value
                    _add_written_flags(tables, node.body, turn)
