"""Reads from SGLang's source which environment variables it declares, reads and rejects."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from sglang_compat._releases.catalogue.records import VariableRecord
from sglang_compat._releases.inspection.evaluator import last_word
from sglang_compat._releases.inspection.source import read_declared

_VARIABLE_NAME = re.compile(
    r"SGL(ANG)?_[A-Z0-9_]*[A-Z0-9]|SYNC_TOKEN_IDS_ACROSS_TP|RETURN_ORIGINAL_LOGPROB"
)
_WRITERS = ("set", "override", "clear", "setdefault", "pop")


def read_variables(root: Path) -> dict[str, VariableRecord]:
    """`read_declared`, and who reads what. Parses the whole package, which takes seconds."""
    table = read_declared(root)
    for path in sorted(root.glob("sglang/**/*.py")):
        if {"test", "multimodal_gen", "environ.py"} & set(path.relative_to(root).parts):
            continue
        source = path.read_text(encoding="utf-8")
        if not _VARIABLE_NAME.search(source):
            continue
        module = ast.parse(source)
        for name in _refused_by_a_check(module):
            table[name] = {"rejected": True}
        for name, when in _reads(module):
            record = table.setdefault(name, {})
            if "rejected" not in record and record.get("read") != "import":
                record["read"] = when
    return {
        name: record
        for name, record in table.items()
        if _VARIABLE_NAME.fullmatch(name) or "rejected" in record
    }


def _refused_by_a_check(module: ast.Module) -> Iterator[str]:
    """`if envs.NAME.is_set(): raise ...`, under no other condition in a `validate_` function."""
    for function in module.body:
        if isinstance(function, ast.FunctionDef) and function.name.startswith("validate_"):
            for statement in function.body:
                match statement:
                    case ast.If(
                        ast.Call(ast.Attribute(ast.Attribute(ast.Name("envs"), name), "is_set")),
                        [ast.Raise()],
                    ):
                        yield name


def _reads(module: ast.Module) -> Iterator[tuple[str, Literal["import", "later"]]]:
    at_import = list(_run_at_import(module))
    called = {last_word(node) for node in at_import if isinstance(node, ast.Call)}
    for helper in module.body:
        if isinstance(helper, ast.FunctionDef) and helper.name in called:
            at_import += ast.walk(helper)
    early = set(at_import)
    # Some modules keep the name in a constant.
    constants = {
        last_word(node.targets[0]): node.value.value
        for node in module.body
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
    }
    written: set[ast.AST] = set()
    for node in ast.walk(module):
        name: object = None
        match node:
            case ast.Attribute(value, method) if method in _WRITERS:
                written.add(value)
            case ast.Attribute(ast.Name("envs"), attribute) if node not in written:
                name = attribute
            case ast.Call(function, [key, *_]) if _mentions_environment(function):
                name = None if last_word(function) in _WRITERS else _text(key, constants)
            case ast.Subscript(value, key, ast.Load()) | ast.Compare(key, _, [value]):
                name = _text(key, constants) if last_word(value) == "environ" else None
        if isinstance(name, str):
            yield name, "import" if node in early else "later"


def _mentions_environment(function: ast.expr) -> bool:
    owner = function.value if isinstance(function, ast.Attribute) else function
    return "env" in (last_word(owner) + last_word(function)).lower()


def _text(node: ast.expr, constants: Mapping[str, object]) -> object:
    return node.value if isinstance(node, ast.Constant) else constants.get(last_word(node))


def _run_at_import(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)):
            yield child
            yield from _run_at_import(child)
