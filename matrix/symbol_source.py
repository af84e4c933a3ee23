"""Reads the names that one Python file binds, without looking at any other file."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import filterfalse

from sglang_compat._releases.symbols.records import Binding, Place
from sglang_compat._releases.symbols.usual_names import CLASSES, is_common

from .symbol_definitions import ClassSource, dotted, read_class, read_function
from .symbol_exports import LazyExports, computed_exclusions, literal_names, read_lazy_exports

_GLOBAL = re.compile(rb"^[ \t]+global ([\w, ]+)$", re.MULTILINE)
_MENTION = re.compile(r"""[."'](\w+)""")
_ASSIGNED = re.compile(r"\.([A-Za-z_]\w*)(?::[^=\n]+)? = ")


@dataclass(frozen=True)
class Name:
    """A definition (`binding`), an import (`source`), or `name = other.name` (`alias`)."""

    binding: Binding | None = None
    source: Place | None = None
    alias: str = ""
    body: ClassSource | None = None
    conditional: bool = False
    is_none: bool = False
    stars_before: int = 0  # a later `import *` overrides it
    or_empty_class: Place | None = None  # it is this import, or a class with nothing in it


@dataclass
class ModuleSource:
    names: dict[str, Name] = field(default_factory=dict)
    stars: list[tuple[str, bool]] = field(default_factory=list)  # module, and whether conditional
    listed: list[str] | None = None  # `__all__`
    withheld: set[str] = field(default_factory=set)  # what a computed `__all__` leaves out
    lazy: LazyExports | None = None
    replaced_by: str = ""  # the name that is put in `sys.modules[__name__]`
    is_open: bool = False
    mentions: frozenset[str] = frozenset()  # the words after a dot or a quote
    assigned: frozenset[tuple[str, str]] = frozenset()  # the `a` and `b` of each `a.b = ...`


VALUE = Name(Binding("value"))


def read_module(text: bytes, package: str) -> ModuleSource:
    """`package` is where the file's relative imports start."""
    reader = _Reader(package, text)
    module, code = reader.module, text.decode()
    module.mentions = frozenset(map(sys.intern, _MENTION.findall(code)))
    module.assigned = frozenset(_attributes_of_others(code))
    module.names = reader.block(reader.tree.body, {}, conditional=False)
    for declared in _GLOBAL.findall(text):
        for name in re.findall(r"\w+", declared.decode()):
            module.names.setdefault(name, replace(VALUE, conditional=True))
    if reader.hook:
        module.lazy = read_lazy_exports(reader.hook, reader.tree, reader.absolute)
    if "__getattr__" in module.names and not (module.lazy and module.lazy.complete):
        module.is_open = True
    return module


def _attributes_of_others(code: str) -> Iterator[tuple[str, str]]:
    """Where a name leaves no doubt of the class, any use shows that its objects have it."""
    for found in _ASSIGNED.finditer(code):
        if not code.endswith("self", 0, found.start()):
            yield re.split(r"\W", code[max(found.start() - 40, 0) : found.start()])[-1], found[1]
    for owner in filterfalse(is_common, CLASSES):
        # Not in a module's path, and not in a comment or a message, which may be out of date.
        for found in re.finditer(rf"{owner}\.(?!__)(\w+)\b(?!\()", code):
            before = code[code.rfind("\n", 0, found.start()) + 1 : found.start()]
            if not re.search(r"[#\"`]|sglang\.", before):
                yield owner, found[1]


class _Reader:
    def __init__(self, package: str, text: bytes) -> None:
        self.package = package
        self.tree = ast.parse(text)
        self.lines = text.splitlines(keepends=True)
        self.module = ModuleSource()
        self.hook: ast.FunctionDef | None = None

    def absolute(self, module: str) -> str:
        name = module.lstrip(".")
        level = len(module) - len(name)
        return f"{self.package.rsplit('.', level - 1)[0]}.{name}".rstrip(".") if level else name

    def block(
        self, body: list[ast.stmt], before: dict[str, Name], *, conditional: bool = True
    ) -> dict[str, Name]:
        """The names after `body` has run."""
        names = dict(before)
        for node in body:
            if isinstance(node, ast.If):
                names = self.branches(node, names)
            elif isinstance(node, ast.Try):
                outcomes = [self.block(node.body + node.orelse, names)]
                outcomes += [self.block(h.body, names) for h in node.handlers if _ends(h.body)]
                names = self.block(node.finalbody, _merged(outcomes))
            elif isinstance(node, (ast.For, ast.While)):
                self.module.is_open |= _writes_new_globals(node)
                targets = _stored(node.target) if isinstance(node, ast.For) else []
                looped = self.block(node.body, {**names, **dict.fromkeys(targets, VALUE)})
                names = _merged([looped, names])
            elif isinstance(node, ast.With):
                targets = [name for item in node.items for name in _stored(item.optional_vars)]
                inside = self.block(node.body, {**names, **dict.fromkeys(targets, VALUE)})
                suppresses = "suppress" in ast.unparse(node.items[0])
                names = _merged([inside, names]) if suppresses else inside
            else:
                self.statement(node, names, conditional)
        return names

    def branches(self, node: ast.If, names: dict[str, Name]) -> dict[str, Name]:
        test = ast.unparse(node.test).replace("typing.", "")
        walruses = [n.target.id for n in ast.walk(node.test) if isinstance(n, ast.NamedExpr)]
        names = {**dict.fromkeys(walruses, replace(VALUE, conditional=True)), **names}
        if test in ("TYPE_CHECKING", "__name__ == '__main__'"):
            return self.block(node.orelse, names)
        if test == "not TYPE_CHECKING":
            return self.block(node.body, names)
        bodies = [body for body in (node.body, node.orelse) if _ends(body)]
        return _merged([self.block(body, names) for body in bodies] or [names])

    def statement(self, node: ast.stmt, names: dict[str, Name], conditional: bool) -> None:
        bound: dict[str, Name] = {}
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            bound[node.name] = Name(read_function(node))
            if node.name == "__getattr__" and isinstance(node, ast.FunctionDef):
                self.hook = node
        elif isinstance(node, ast.ClassDef):
            text = b"".join(self.lines[node.lineno - 1 : node.end_lineno]).decode()
            bound[node.name] = Name(Binding("class"), body=read_class(node, text))
        elif isinstance(node, ast.Import):
            for alias in node.names:
                module = alias.name if alias.asname else alias.name.partition(".")[0]
                bound[alias.asname or module] = Name(source=Place(module))
        elif isinstance(node, ast.ImportFrom):
            module = self.absolute("." * node.level + (node.module or ""))
            for alias in node.names:
                if alias.name == "*":
                    self.module.stars.append((module, conditional))
                else:
                    bound[alias.asname or alias.name] = Name(source=Place(module, alias.name))
        elif isinstance(node, ast.Delete):
            for target in node.targets:
                names.pop(dotted(target), None)
        elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                bound.update(self.assignment(target, node.value, names))
        elif isinstance(node, ast.AugAssign) and dotted(node.target) == "__all__":
            self.extend_all(literal_names(node.value, self.tree))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            self.call(node.value, names)
        stars = len(self.module.stars)
        names.update({key: replace(name, stars_before=stars) for key, name in bound.items()})

    def call(self, call: ast.Call, names: dict[str, Name]) -> None:
        function = ast.unparse(call.func)
        if function == "__all__.extend":
            self.extend_all(literal_names(call.args[0], self.tree))
        elif function == "__all__.append":
            self.extend_all(literal_names(ast.List(call.args), self.tree))
        elif function in ("globals().update", "_builder.BuildTopDescriptorsAndMessages"):
            self.module.is_open = True
        elif function == "setattr":
            owner = names.get(dotted(call.args[0]))
            if owner and owner.body:
                owner.body.is_open = True

    def extend_all(self, more: list[str] | None) -> None:
        listed = self.module.listed
        self.module.listed = None if listed is None or more is None else listed + more

    def assignment(
        self, target: ast.expr, value: ast.expr, names: dict[str, Name]
    ) -> dict[str, Name]:
        if isinstance(target, ast.Attribute):
            owner = names.get(dotted(target.value))
            if owner and owner.body:
                owner.body.assign(target.attr)
        elif isinstance(target, ast.Subscript):
            if ast.unparse(target) == "sys.modules[__name__]":
                self.module.replaced_by = dotted(value)
        elif isinstance(target, ast.Name):
            if target.id == "__all__":
                self.module.listed = literal_names(value, self.tree)
                if self.module.listed is None:
                    self.module.withheld = computed_exclusions(value, self.tree)
            return {target.id: _assigned(target.id, value, names)}
        return dict.fromkeys(_stored(target), VALUE)


def _assigned(name: str, value: ast.expr, names: dict[str, Name]) -> Name:
    earlier = names.get(name)
    match value:
        case ast.Constant(None):
            return replace(VALUE, is_none=True)
        case ast.Call(ast.Name("LazyImport"), [ast.Constant(str(module)), ast.Constant(str(what))]):
            return Name(source=Place(module, what))
        case ast.Call(function) if dotted(function) == "msgspec.defstruct":
            if earlier and earlier.body:  # the class is rebuilt, with more fields
                earlier.body.assign("__init__")
                return earlier
    alias = dotted(value)
    return Name(alias=alias) if alias and alias.partition(".")[0] != name else VALUE


def _stored(target: ast.expr | None) -> list[str]:
    nodes = ast.walk(target) if target else ()
    return [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]


def _ends(body: list[ast.stmt]) -> bool:
    """Whether the import goes on after this branch."""
    return not (body and isinstance(body[-1], ast.Raise))


def _writes_new_globals(loop: ast.stmt) -> bool:
    text = ast.unparse(loop)
    # A loop that first reads each name only wraps what is there.
    return "globals()[" in text and "globals().get(" not in text


def _merged(outcomes: list[dict[str, Name]]) -> dict[str, Name]:
    """The names after any one of several branches has run."""
    merged = {}
    for key in {key: None for names in outcomes for key in names}:
        present = [names[key] for names in outcomes if key in names]
        if len(present) == len(outcomes) and all(name is present[0] for name in present):
            merged[key] = present[0]
            continue
        real = [name for name in present if not name.is_none] or present
        conditional = len(real) < len(outcomes) or any(name.conditional for name in real)
        merged[key] = replace(_common(real), conditional=conditional)
    return merged


def _common(choices: list[Name]) -> Name:
    """What can be said of a name that is one of `choices`."""
    first = choices[0]
    if all(replace(name, conditional=first.conditional) == first for name in choices):
        return first
    if all(name.binding and name.binding.kind == "function" for name in choices):
        return Name(Binding("function"), stars_before=first.stars_before)
    others = [name for name in choices if not (name.body and name.body.is_empty)]
    imported = others[0].source if len(others) == 1 else None
    return replace(VALUE, stars_before=first.stars_before, or_empty_class=imported)
