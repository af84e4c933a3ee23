"""Import statements, and the `try` statements that guard them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator

from ...branches import UNDECIDED, UNDECIDED_VERSION, AllOf, Not, Test, any_of
from ...facts import Import, Source
from ...probes import can_import
from . import members
from .context import Context, Guard, Imported, Value
from .source import last_name

_FROM = re.compile(r"from[\s\\]+([\w.]+)")
_STAR_NAMES = ("Engine", "ServerArgs", "Runtime")
_EVERYTHING = frozenset(("ImportError", "AttributeError", "TypeError"))


def read_import(context: Context, node: ast.Import | ast.ImportFrom) -> None:
    for alias in node.names:
        if isinstance(node, ast.Import):
            module, name, top = alias.name, "", alias.name.partition(".")[0]
            bound = {alias.asname or top: module if alias.asname else top}
        else:
            module, name = "." * node.level + (node.module or ""), alias.name.strip("*")
            names = [name] if name else _star_names(context, module)
            bound = {alias.asname or each: f"{module}.{each}" for each in names}
        for local, path in bound.items():
            value = members.imported(Imported((Source(path, context.branch),)))
            wanted = (path, "") if isinstance(node, ast.Import) else (module, name or local)
            own = _from_the_repository(context, *wanted)
            context.scope.bind(local, own or value, context.branch)
        if _is_sglangs(module):
            context.sglang_imports.add(module)
            _note_import(context, node, alias, module, name)


def _star_names(context: Context, module: str) -> Iterable[str]:
    if _is_sglangs(module):
        return _STAR_NAMES
    home = context.home
    return home.modules.names(home.modules.locate(home.folder, module), "*") if home else ()


def _from_the_repository(context: Context, module: str, name: str) -> Value:
    if context.home is None or module.partition(".")[0] in ("sglang", "sglang_compat"):
        return None
    found = context.home.modules.locate(context.home.folder, module)
    if not name:
        return Imported((Source(module, ()),), module=found)
    value = context.exported(found, name)
    if isinstance(value, Imported):
        sources = (Source(path, (*branch, *context.branch)) for path, branch in value.sources)
        return value._replace(sources=tuple(sources))
    return value


def _is_sglangs(module: str) -> bool:
    return module.partition(".")[0] == "sglang"


def _note_import(
    context: Context, node: ast.Import | ast.ImportFrom, alias: ast.alias, module: str, name: str
) -> None:
    source, guard = context.source, context.guard
    statement = source.place(node)
    written = _FROM.match(source.snippet.text, statement.start)
    is_alone = isinstance(node, ast.ImportFrom) and len(node.names) == 1 and guard is None
    module_place = source.snippet.place(*written.span(1)) if written and is_alone else None
    position = source.position(alias)
    found = Import(module, name, position, context.branch, statement.position, module_place)
    context.note(guard.applied_to(found, alias.asname or name) if guard else found)


def caught_by(handler: ast.ExceptHandler) -> frozenset[str]:
    return exceptions_in(getattr(handler.type, "elts", [handler.type or ast.Name("Exception")]))


def exceptions_in(nodes: list[ast.expr]) -> frozenset[str]:
    names = {last_name(node).replace("ModuleNotFoundError", "ImportError") for node in nodes}
    return _EVERYTHING if names & {"Exception", "BaseException"} else frozenset(names)


def sglang_imports(statements: list[ast.stmt]) -> Iterator[Test]:
    """Whether each works, of those that always run when the statements do."""
    for node in statements:
        if isinstance(node, ast.Import):
            yield from (can_import(alias.name) for alias in node.names if _is_sglangs(alias.name))
        elif isinstance(node, ast.ImportFrom) and not node.level and _is_sglangs(node.module or ""):
            yield from (can_import(node.module or "", each.name.strip("*")) for each in node.names)


def handler_test(body: list[ast.stmt], handler: ast.ExceptHandler) -> Test:
    """When the handler runs."""
    imports, caught = tuple(sglang_imports(body)), caught_by(handler)
    if not imports or "ImportError" not in caught:
        is_for_another_release = caught & {"TypeError", "AttributeError"} and caught != _EVERYTHING
        return UNDECIDED_VERSION if is_for_another_release else UNDECIDED
    is_for_imports_only = caught == {"ImportError"} or not any(
        isinstance(inner, ast.Call) for statement in body for inner in ast.walk(statement)
    )
    return Not(AllOf(imports)) if is_for_imports_only else Not(AllOf((*imports, UNDECIDED)))


def _imports_work(statements: list[ast.stmt]) -> Test:
    tests = list(sglang_imports(statements))
    for node in statements:
        if isinstance(node, ast.Try):
            tests.append(any_of(*(_imports_work(arm.body) for arm in (node, *node.handlers))))
    return AllOf(tuple(tests))


def guard_of(handlers: list[ast.ExceptHandler], outer: Guard | None) -> Guard | None:
    """What becomes of an import that fails in the body of this `try`."""
    handler = next((each for each in handlers if "ImportError" in caught_by(each)), None)
    if handler is None or isinstance(handler.body[-1], ast.Raise):
        return outer
    nones: set[str] = set()
    has_fallback = False
    for node in (inner for statement in handler.body for inner in ast.walk(statement)):
        match node:
            case ast.Import() | ast.ImportFrom() | ast.FunctionDef() | ast.ClassDef():
                has_fallback = True
            case ast.Assign(targets, ast.Constant(None)):
                nones.update(last_name(target) for target in targets)
            case ast.Assign(_, value) if not isinstance(value, ast.Constant):
                has_fallback = True
    return Guard(frozenset(nones), has_fallback, outer is not None or _imports_work(handler.body))
