"""SGLang's imports, constructor calls, variables and launch commands in Python."""

from __future__ import annotations

import ast
import re

from .._rules import is_sglang_variable
from .model import Entry, Found, Import, Site, Span
from .python_commands import read_command
from .python_options import OptionReader, text_entry
from .python_source import Path, PythonSource, has_parameter, is_text, scopes
from .scripts import hold_if_used_elsewhere

_BUILDERS = ("Engine", "ServerArgs")
_SETTERS = ("os.environ.setdefault", "os.putenv")
_FROM = re.compile(r"from[\s\\]+([\w.]+)")


def read_python(found: Found, text: str, region: Span) -> None:
    _Reader(found, PythonSource(text, region)).read()


class _Reader:
    def __init__(self, found: Found, source: PythonSource) -> None:
        self.found, self.source = found, source
        self.names: dict[tuple[ast.AST, str], set[str]] = {}  # what each scope binds a name to
        self.options = OptionReader(source, self.is_builder)
        self.variables: list[Entry] = []

    def read(self) -> None:
        source = self.source
        for node, path in source.walk(source.lines_with("import", *_BUILDERS)):
            self.bind(node, path)
        aliases = [
            name
            for (_, name), to in self.names.items()
            if "os.environ" in to or any(map(_builds, to))
        ]
        for node, path in source.walk(
            source.lines_with("sglang", "environ", "putenv", *_BUILDERS, *aliases)
        ):
            if isinstance(node, ast.Call):
                self.read_call(node, path)
            elif isinstance(node, ast.Assign):
                self.read_assignment(node, path)
            elif isinstance(node, (ast.List, ast.Tuple, ast.JoinedStr)) or is_text(node):
                assert isinstance(node, ast.expr)
                if not isinstance(path[-1], ast.JoinedStr) and "serve" in source.source(node):
                    read_command(self.found, source, node, path)
        ours = [entry for entry in self.variables if is_sglang_variable(entry.name)]
        self.found.add_variables(hold_if_used_elsewhere(ours, source.text, source.region))

    def bind(self, node: ast.AST, path: Path) -> None:
        bound: dict[str, str] = {}
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                bound[alias.asname or top] = alias.name if alias.asname else top
                self.add_import(alias.name, "", alias, node, path)
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            for alias in node.names:
                for name in _BUILDERS if alias.name == "*" else [alias.name]:
                    bound[alias.asname or name] = f"{module}.{name}"
                self.add_import(module, alias.name.strip("*"), alias, node, path)
        elif isinstance(node, (ast.ClassDef, ast.FunctionDef)) and node.name in _BUILDERS:
            bound[node.name] = "local"
        elif isinstance(node, ast.Assign) and not isinstance(node.value, ast.Constant):
            # `Engine = None` after a failed import does not make it another class.
            names = (target.id for target in node.targets if isinstance(target, ast.Name))
            bound.update(dict.fromkeys(names, self.dotted(node.value, path) or "local"))
        for name, target in bound.items():
            self.names.setdefault((scopes(path)[0], name), set()).add(target)

    def add_import(
        self, module: str, name: str, alias: ast.alias, node: ast.stmt, path: Path
    ) -> None:
        if module.partition(".")[0] != "sglang":
            return
        guarded = any(isinstance(outer, (ast.Try, ast.With)) for outer in path)
        statement = self.source.span(node).start
        written = _FROM.match(self.source.text, statement)
        alone = written and isinstance(node, ast.ImportFrom) and len(node.names) == 1
        module_span = Span(*written.span(1)) if written and alone else None
        position = self.source.span(alias).start
        self.found.imports.append(Import(module, name, position, guarded, statement, module_span))

    def dotted(self, node: ast.AST, path: Path) -> str | None:
        if isinstance(node, ast.Attribute):
            owner = self.dotted(node.value, path)
            return owner and f"{owner}.{node.attr}"
        if not isinstance(node, ast.Name):
            return None
        for scope in scopes(path):
            targets = self.names.get((scope, node.id), set())
            if targets or has_parameter(scope, node.id):
                # Guarded imports of one name from two of SGLang's modules mean the same thing.
                packages = {target.partition(".")[0] for target in targets}
                return min(targets) if len(packages) == 1 else None
        return None

    def is_builder(self, call: ast.AST, path: Path) -> bool:
        return isinstance(call, ast.Call) and _builds(self.dotted(call.func, path) or "")

    def read_call(self, call: ast.Call, path: Path) -> None:
        target = self.dotted(call.func, path) or ""
        if _builds(target):
            self.found.sites.append(self.options.site(call, path))
        elif target == "os.environ.update":
            site = Site(0)
            self.options.add_arguments(site, call, path, frozenset())
            self.variables += site.entries
        elif target in _SETTERS and len(call.args) == 2 and is_text(call.args[0]):
            name, value = call.args
            self.variables.append(text_entry(self.source, name, value, in_dict=False))

    def read_assignment(self, node: ast.Assign, path: Path) -> None:
        for target in node.targets:
            if not isinstance(target, ast.Subscript) or not is_text(target.slice):
                continue
            if self.dotted(target.value, path) == "os.environ":
                entry = text_entry(self.source, target.slice, node.value, in_dict=False)
                entry.removal = self.source.span(node) if _can_be_deleted(node, path[-1]) else None
                self.variables.append(entry)


def _can_be_deleted(node: ast.Assign, parent: ast.AST) -> bool:
    """The first statement of a block stays, so that the block is never left empty."""
    body: list[ast.stmt] = getattr(parent, "body", [])
    alone = not any(
        other is not node and node.lineno in (other.lineno, other.end_lineno) for other in body
    )
    return len(node.targets) == 1 and node in body[1:] and alone


def _builds(dotted: str) -> bool:
    package, _, name = dotted.rpartition(".")
    return name in _BUILDERS and (
        package == "sglang" or package.startswith(("sglang.srt", "sglang.api", "sglang.lang"))
    )
