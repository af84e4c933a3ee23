"""Reads a release's HTTP routes, the key that each needs, and the fields of its requests."""

from __future__ import annotations

import ast
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sglang_compat._releases.catalogue.records import RequestFieldRecord, RequiredKey, RouteRecord
from sglang_compat._releases.routes import SAMPLING_PREFIX, field_key

from .catalogue_tables import Tables

Function = ast.FunctionDef | ast.AsyncFunctionDef

_METHODS = ("get", "post", "put", "delete", "patch", "head", "websocket")
_KEYS: dict[str, RequiredKey] = {
    "normal": "api",
    "admin_optional": "admin_if_set",
    "admin_force": "admin",
}
_OPEN_PREFIXES = ("/health", "/liveness", "/ready", "/metrics")
_REQUEST_MODULES = ("managers/io_struct.py", "entrypoints/openai/protocol.py")
_QUERY_TYPES = {"str", "int", "float", "bool"}
_FREE_FORM = {"dict", "Dict"}


class _Declared(NamedTuple):
    path: str
    methods: list[str]
    handler: Function


def read_routes(root: Path) -> Tables:
    """The tables `routes` and `request_fields`."""
    source = root / "sglang" / "srt"
    classes = _classes(source, *_REQUEST_MODULES)
    levels = _declared_levels(source)
    routes: dict[str, RouteRecord] = {}
    fields: dict[str, RequestFieldRecord] = {}
    for path, methods, handler in _declared_routes(source):
        if _always_raises(handler):
            continue
        earlier = routes[path]["methods"] if path in routes else []
        routes[path] = {"methods": sorted({*earlier, *methods}), "key": _key(path, handler, levels)}
        if _reads_raw_body(handler) and not _body_classes(handler, classes):
            routes[path]["any_field"] = True
        for name, record in _handler_fields(path, handler, classes):
            fields[field_key(path, name)] = record
    for name, record in _sampling_fields(source):
        fields[field_key("/generate", SAMPLING_PREFIX + name)] = record
    return {"routes": routes, "request_fields": fields}


def _parse(path: Path) -> ast.Module:
    return ast.parse(path.read_bytes())


def _declared_routes(source: Path) -> Iterator[_Declared]:
    server = _parse(source / "entrypoints" / "http_server.py")
    included = [
        _parse(source.parent.parent / f"{node.module.replace('.', '/')}.py")
        for node in ast.walk(server)
        if isinstance(node, ast.ImportFrom) and node.module
        if any(alias.name == "router" for alias in node.names)
    ]
    for module in (server, *included):
        functions = [node for node in ast.walk(module) if isinstance(node, Function)]
        for function in functions:
            for decorator in function.decorator_list:
                yield from _route_of(decorator, function)
        by_name = {function.name: function for function in functions}
        for node in ast.walk(module):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".add_api_route"):
                yield from _route_of(node, by_name[ast.unparse(node.args[1])])


def _route_of(call: ast.expr, handler: Function) -> Iterator[_Declared]:
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.args):
        return
    if call.func.attr in _METHODS:
        methods = [call.func.attr.upper()]
    elif call.func.attr in ("api_route", "add_api_route"):
        listed = [keyword.value for keyword in call.keywords if keyword.arg == "methods"]
        methods = ast.literal_eval(listed[0]) if listed else ["GET"]
    else:
        return
    path = call.args[0]
    if isinstance(path, ast.Call):  # os.environ.get(name, default)
        path = path.args[-1]
    if isinstance(path, ast.Constant):
        yield _Declared(str(path.value), methods, handler)


def _always_raises(handler: Function) -> bool:
    """A removed route may stay behind to answer 404."""
    statements = handler.body[1:] if ast.get_docstring(handler) else handler.body
    return len(statements) == 1 and isinstance(statements[0], ast.Raise)


def _declared_levels(source: Path) -> dict[str, str]:
    file = source / "utils" / "auth_levels.json"
    reader = source / "utils" / "auth.py"
    if not file.exists() and reader.exists() and file.name in reader.read_text("utf-8"):
        raise SystemExit(f"{file} is missing. Delete {source.parent.parent} and run this again.")
    return json.loads(file.read_text()) if file.exists() else {}


def _key(path: str, handler: Function, levels: dict[str, str]) -> RequiredKey:
    if path.startswith(_OPEN_PREFIXES):
        return "none"
    if path in levels:
        return _KEYS[levels[path]]
    if "_admin_api_key_missing_response()" in ast.unparse(handler):
        return "admin"
    for decorator in handler.decorator_list:
        if isinstance(decorator, ast.Call) and ast.unparse(decorator.func) == "auth_level":
            return _KEYS[ast.unparse(decorator.args[0]).removeprefix("AuthLevel.").lower()]
    return "api"


def _reads_raw_body(handler: Function) -> bool:
    if any(_names_in(argument.annotation) & _FREE_FORM for argument in handler.args.args):
        return True
    calls = (node.func for node in ast.walk(handler) if isinstance(node, ast.Call))
    return any(ast.unparse(call).endswith(("request.json", "request.body")) for call in calls)


def _classes(source: Path, *modules: str) -> dict[str, ast.ClassDef]:
    """Every request class, whichever API it belongs to."""
    files = [source / module for module in modules]
    files += sorted(set(source.glob("entrypoints/*/protocol.py")) - set(files))
    found: dict[str, ast.ClassDef] = {}
    for file in files:
        for node in _parse(file).body:
            if isinstance(node, ast.ClassDef):
                found.setdefault(node.name, node)
    return found


def _names_in(annotation: ast.expr | None) -> set[str]:
    nodes = ast.walk(annotation) if annotation else ()
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def _body_classes(handler: Function, classes: dict[str, ast.ClassDef]) -> list[ast.ClassDef]:
    names = {name for argument in handler.args.args for name in _names_in(argument.annotation)}
    return [classes[name] for name in sorted(names & classes.keys())]


def _handler_fields(
    path: str, handler: Function, classes: dict[str, ast.ClassDef]
) -> Iterator[tuple[str, RequestFieldRecord]]:
    for body in _body_classes(handler, classes):
        yield from _class_fields(body, classes)
    if "Form(" in ast.unparse(handler.args):
        return
    for argument in handler.args.args:
        names = _names_in(argument.annotation)
        is_in_path = "{" + argument.arg in path
        if names & _QUERY_TYPES and names.isdisjoint(_FREE_FORM) and not is_in_path:
            yield argument.arg, {"in": "query"}


def _class_fields(
    node: ast.ClassDef, classes: dict[str, ast.ClassDef]
) -> Iterator[tuple[str, RequestFieldRecord]]:
    for base in map(ast.unparse, node.bases):
        if base in classes:
            yield from _class_fields(classes[base], classes)
    for statement in node.body:
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
            is_constant = "ClassVar" in _names_in(statement.annotation)
            if not is_constant and not statement.target.id.startswith("_"):
                yield statement.target.id, _field_record(statement.value)


def _field_record(default: ast.expr | None) -> RequestFieldRecord:
    """Only a default of False matters: sending it is the same as leaving the field out."""
    is_switch = isinstance(default, ast.Constant) and default.value is False
    return {"default": False} if is_switch else {}


def _sampling_fields(source: Path) -> Iterator[tuple[str, RequestFieldRecord]]:
    sampling = _classes(source, "sampling/sampling_params.py")["SamplingParams"]
    for method in sampling.body:
        if isinstance(method, ast.FunctionDef) and method.name == "__init__":
            arguments = method.args.args[1:]
            for argument, default in zip(arguments, method.args.defaults, strict=True):
                yield argument.arg, _field_record(default)
            return
    yield from _class_fields(sampling, {})


def changes(old: Tables, new: Tables) -> list[str]:
    """One line for each route that came, went, or takes other methods, keys or fields."""
    lines = []
    for path in sorted({*old["routes"], *new["routes"]}):
        before, after = old["routes"].get(path), new["routes"].get(path)
        if before is None or after is None:
            lines.append(f"{path}: {'added' if after else 'removed'}")
            continue
        parts = [
            f"{name} {before[name]} -> {after[name]}"
            for name in ("methods", "key")
            if before[name] != after[name]
        ]
        had, has = _fields_of(path, old), _fields_of(path, new)
        parts += [f"-{name}" for name in sorted(had - has)]
        parts += [f"+{name}" for name in sorted(has - had)]
        if parts:
            lines.append(f"{path}: {', '.join(parts)}")
    return lines


def _fields_of(path: str, tables: Tables) -> set[str]:
    prefix = field_key(path, "")
    return {key.removeprefix(prefix) for key in tables["request_fields"] if key.startswith(prefix)}
