"""Reads one function or class: its signature, members and fields."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sglang_compat._releases.symbols.records import Binding, Kind
from sglang_compat._releases.symbols.signatures import Signature

_METHOD_KINDS: dict[str, Kind] = {
    "classmethod": "classmethod",
    "staticmethod": "staticmethod",
    **dict.fromkeys(("property", "cached_property", "setter", "deleter"), "property"),
}
# After any other decorator, we do not know what arguments the result takes.
_KEEP_THE_SIGNATURE = {
    *_METHOD_KINDS,
    *("abstractmethod", "override", "final", "deprecated", "cache", "lru_cache"),
    *("contextmanager", "asynccontextmanager", "no_grad", "inference_mode", "compile"),
    *("DynamicGradMode", "scheduler_nvtx_method", "scheduler_stage_method"),
    *("_in_model_scope", "_in_weight_scope"),
}
_KEEP_THE_CLASS = {"dataclass", "total_ordering", "final", "runtime_checkable", "unique"}
# Any use but a call counts, since an attribute may be set by unpacking, `setattr` or another class.
_ON_SELF = re.compile(r"#.*|\b(?:self|cls)\.(?!__)(\w+)\b(?!\()|setattr\(\s*self, \"(\w+)")


class Field(NamedTuple):
    name: str
    has_default: bool
    keyword_only: bool
    in_constructor: bool


@dataclass
class ClassSource:
    bases: list[str]
    is_dataclass: bool
    is_open: bool
    members: dict[str, Binding] = field(default_factory=dict)
    fields: list[Field] = field(default_factory=list)
    attributes: set[str] = field(default_factory=set)
    has_abc_metaclass: bool = False

    @property
    def is_empty(self) -> bool:
        return not (self.bases or self.members or self.is_open)

    def assign(self, name: str) -> None:
        if _is_recorded(name):
            self.members[name] = Binding("value")


def dotted(node: ast.AST) -> str:
    """`a.b.c`, or nothing for any other expression."""
    if isinstance(node, ast.Attribute):
        owner = dotted(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _last_word(node: ast.expr) -> str:
    return dotted(node.func if isinstance(node, ast.Call) else node).rpartition(".")[2]


def _keywords(node: ast.AST | None) -> dict[str | None, object]:
    """The keywords of a call or a class statement. Only constants keep their value."""
    keywords = node.keywords if isinstance(node, (ast.Call, ast.ClassDef)) else []
    return {k.arg: k.value.value if isinstance(k.value, ast.Constant) else ... for k in keywords}


def read_function(node: ast.FunctionDef | ast.AsyncFunctionDef, kind: Kind = "function") -> Binding:
    decorators = [_last_word(decorator) for decorator in node.decorator_list]
    if kind == "method":
        kind = next((_METHOD_KINDS[name] for name in decorators if name in _METHOD_KINDS), kind)
    certain = kind != "property" and _KEEP_THE_SIGNATURE.issuperset(decorators)
    signature = str(Signature.of(node.args)) if certain else ""
    return Binding(kind, signature, abstract=kind != "function" and "abstractmethod" in decorators)


def read_class(node: ast.ClassDef, text: str) -> ClassSource:
    decorators = {_last_word(decorator): decorator for decorator in node.decorator_list}
    options = {**_keywords(node), **_keywords(decorators.get("dataclass"))}
    metaclasses = [_last_word(k.value) for k in node.keywords if k.arg == "metaclass"]
    altered = not _KEEP_THE_CLASS.issuperset(decorators) or metaclasses not in ([], ["ABCMeta"])
    source = ClassSource(
        bases=[dotted(b.value if isinstance(b, ast.Subscript) else b) for b in node.bases],
        is_dataclass="dataclass" in decorators and options.get("init") is not False,
        is_open=altered,
        attributes=set(map("".join, _ON_SELF.findall(text))) - {""},
        has_abc_metaclass="ABCMeta" in metaclasses,
    )
    _read_members(node.body, source, conditional=False)
    source.fields = _read_fields(node.body, keyword_only=options.get("kw_only") is True)
    if altered or any(getattr(statement, "name", "") == "__new__" for statement in node.body):
        source.members["__init__"] = Binding("method")
    return source


def _read_members(body: list[ast.stmt], source: ClassSource, *, conditional: bool) -> None:
    for node in body:
        found: dict[str, Binding] = {}
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            found[node.name] = read_function(node, "method")
            source.is_open |= node.name == "__getattr__"
        elif isinstance(node, ast.ClassDef):
            found[node.name] = Binding("value")
        elif isinstance(node, ast.AnnAssign):
            found[dotted(node.target)] = Binding("field")
        elif isinstance(node, ast.Assign) and dotted(node.targets[0]) == "__slots__":
            slots = (n.value for n in ast.walk(node.value) if isinstance(n, ast.Constant))
            found = {str(slot): Binding("field") for slot in slots}
        elif isinstance(node, ast.Assign):
            names = (n for target in node.targets for n in ast.walk(target))
            found = {n.id: Binding("value") for n in names if isinstance(n, ast.Name)}
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            found = {alias.asname or alias.name: Binding("value") for alias in node.names}
        elif isinstance(node, (ast.If, ast.Try)):
            _read_members(node.body + node.orelse, source, conditional=True)
        for name, binding in found.items():
            if _is_recorded(name):
                # Which branch of a condition runs is not known, so neither is the signature.
                source.members[name] = Binding(binding.kind, "", True) if conditional else binding


def _is_recorded(name: str) -> bool:
    return name.isidentifier() and (not name.startswith("__") or name in ("__init__", "__call__"))


def _always_declared(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements, with each field that both arms of an `if` declare."""
    for node in body:
        if not isinstance(node, ast.If):
            yield node
            continue
        in_else = {
            dotted(other.target) for other in node.orelse if isinstance(other, ast.AnnAssign)
        }
        for inner in node.body:
            if isinstance(inner, ast.AnnAssign) and dotted(inner.target) in in_else:
                yield inner


def _read_fields(body: list[ast.stmt], *, keyword_only: bool) -> list[Field]:
    fields = []
    for node in _always_declared(body):
        if not isinstance(node, ast.AnnAssign):
            continue
        annotation = node.annotation
        outer = _last_word(
            annotation.value if isinstance(annotation, ast.Subscript) else annotation
        )
        if outer == "KW_ONLY":
            keyword_only = True
        elif outer != "ClassVar":
            described = isinstance(node.value, ast.Call) and _last_word(node.value).endswith(
                "field"
            )
            options = _keywords(node.value) if described else {}
            has_default = bool(options.keys() & {"default", "default_factory"})
            fields.append(
                Field(
                    dotted(node.target),
                    has_default=has_default if described else node.value is not None,
                    keyword_only=options.get("kw_only", keyword_only) is True,
                    in_constructor=options.get("init") is not False,
                )
            )
    return fields
