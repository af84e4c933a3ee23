"""Goes through statements in order, keeping track of names and branches."""

from __future__ import annotations

import ast
import re
from collections import deque
from itertools import takewhile
from typing import NamedTuple

from ...._releases import catalogue
from ...branches import UNDECIDED, AllOf, Block, Branch, Not, Test, mentions_sglang
from ..collector import Collector
from ..fragments import COMPUTED_KEY, Fragment, Unseen
from ..vocabulary import REPLY_KEYS
from . import commands, conditions, expressions, imports, mappings, members
from .context import NOT_SGLANGS, Context, Guard, Imported, Instance, Scope, Value
from .source import PythonSource, last_name, text_of

Function = ast.FunctionDef | ast.AsyncFunctionDef
_TELLING = (
    "sglang",
    "SGL",
    "server_args",
    "model_runner",
    "--",
    "_SIZE",
    "_parallel_size",
    "RETURN_ORIGINAL",
    "SYNC_TOKEN",
    "_parser",
    "_request(",
    "http://",
    "update_weights_from",
    "sampling_params",
)
_LEAVES = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_MAX_TESTS = 12  # of one `elif` chain, or of the early returns in one block


def read_python(collector: Collector, sources: list[PythonSource]) -> None:
    """A module, or the cells of a notebook, which share their names."""
    _StatementReader(collector).read(sources)


class _Deferred(NamedTuple):
    """A function's body runs after the code around it, so it is read after that code."""

    node: Function
    source: PythonSource
    scope: Scope
    attributes: Scope
    base_class: Imported | None
    branch: Branch
    is_method: bool


class _StatementReader:
    def __init__(self, collector: Collector) -> None:
        self._context = Context(collector, expressions.evaluate)
        self._deferred: deque[_Deferred] = deque()
        self._enclosing: Scope | None = None  # in a class body, the scope that its methods see

    def read(self, sources: list[PythonSource]) -> None:
        context = self._context
        for source in sources:
            context.source, context.function = source, source.tree
            self._statements(source.tree.body)
        telling = self._telling_words()
        while self._deferred:
            deferred = self._deferred.popleft()
            context.source = deferred.source
            is_nested = deferred.scope is not context.module_scope
            if is_nested or deferred.attributes.knows_a_name or self._mentions(deferred, telling):
                self._function(deferred)

    def _telling_words(self) -> set[str]:
        """Most functions have nothing to do with SGLang, and reading them is the main cost."""
        scope, words = self._context.scope, set()
        for name in scope.known_names():
            value = scope.get(name)
            if not isinstance(value, Imported) or value.path.startswith("sglang"):
                words.add(name)
        return words

    def _mentions(self, deferred: _Deferred, names: set[str]) -> bool:
        text = self._context.source.place(deferred.node).text
        if deferred.base_class or any(word in text for word in _TELLING):
            return True
        if len(names) > 20:
            names_one = not names.isdisjoint(re.findall(r"\w+", text))
        else:
            names_one = any(name in text for name in names)
        return names_one or _may_hold_routes_or_options(text)

    def _function(self, deferred: _Deferred) -> None:
        context, node = self._context, deferred.node
        context.scope = Scope(deferred.scope, runs_later=True)
        context.attributes = deferred.attributes
        context.base_class, context.branch = deferred.base_class, (*deferred.branch, Block())
        context.function = node
        for parameter in ast.iter_child_nodes(node.args):
            if isinstance(parameter, ast.arg):
                context.scope.bind(parameter.arg, self._annotated(parameter.annotation), ())
        takes_self = deferred.is_method and node.args.args and node.args.args[0].arg == "self"
        if takes_self and deferred.base_class:
            context.scope.bind("self", members.instance_of(deferred.base_class), ())
        context.evaluate_children(
            ast.Tuple([*node.args.defaults, *filter(None, node.args.kw_defaults)])
        )
        parameters = [*reversed(node.args.kwonlyargs), *reversed(node.args.args)]
        defaults = [*reversed(node.args.kw_defaults), *reversed(node.args.defaults)]
        for named, default in zip(parameters, defaults, strict=False):
            mappings.note_parser_name(context, named.arg, default)
        self._statements(node.body)

    def _annotated(self, annotation: ast.expr | None) -> Value:
        match annotation:
            case ast.Name(name) | ast.Constant(str(name)):
                if name in ("dict", "str", "list") or "Base" in name:  # a subclass may differ
                    return NOT_SGLANGS
                return members.instance_of(self._context.scope.get(name))
            case ast.Attribute(ast.Name(owner), name):
                module = self._context.scope.get(owner)
                return (
                    members.instance_of(module.member(name))
                    if isinstance(module, Imported)
                    else None
                )
            case ast.Subscript(outer, inner) if last_name(outer) == "Optional":
                return self._annotated(inner)
            case ast.Subscript():
                return NOT_SGLANGS
            case ast.BinOp(left, ast.BitOr(), ast.Constant(None)):
                return self._annotated(left)
        return None

    def _statements(self, statements: list[ast.stmt], *blocks: Block) -> None:
        context = self._context
        with context.inside(*blocks):
            depth = len(context.branch)
            for statement in statements:
                goes_on = self._statement(statement)
                if goes_on is not None and len(context.branch) < depth + _MAX_TESTS:
                    context.branch += (Block(goes_on),)

    def _statement(self, node: ast.stmt) -> Test | None:
        """Returns the test of SGLang on which the statements after it depend, if there is one."""
        context = self._context
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._define(node)
            case ast.Import() | ast.ImportFrom():
                imports.read_import(context, node)
            case ast.Assign(targets, value):
                self._assign(targets, value)
            case ast.AnnAssign(target, annotation, value):
                if self._enclosing:
                    context.defined.add(last_name(target))
                self._assign([target], value, self._annotated(annotation))
            case ast.AugAssign():
                self._add_to(node)
            case ast.Expr(value):
                context.evaluate(value)
            case ast.If():
                return self._if(node)
            case ast.ClassDef():
                self._class(node)
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(node)
            case ast.With() | ast.AsyncWith():
                self._with(node)
            case ast.Match(subject, cases):
                context.pass_on(context.evaluate(subject))
                for case in cases:
                    self._statements(case.body, Block())
            case ast.Delete([ast.Subscript(owner, key)]):
                mappings.remove(context, context.evaluate(owner), key)
            case ast.Global(names) | ast.Nonlocal(names):
                for shared in map(context.scope.get, names):
                    context.pass_on(shared)
            case _ if hasattr(node, "handlers"):
                return self._try(node)  # type: ignore[arg-type]
            case _:
                context.evaluate_children(node)
        return None

    def _define(self, node: Function) -> None:
        context = self._context
        with context.without_routes():
            for decorator in node.decorator_list:
                context.evaluate(decorator)
        context.defined.add(node.name)
        context.scope.bind(node.name, NOT_SGLANGS, context.branch)
        scope, is_method = self._enclosing or context.scope, self._enclosing is not None
        self._deferred.append(
            _Deferred(
                node,
                context.source,
                scope,
                context.attributes,
                context.base_class,
                context.branch,
                is_method,
            )
        )

    def _class(self, node: ast.ClassDef) -> None:
        context = self._context
        bases = [context.evaluate(base) for base in node.bases]
        first = bases[0] if bases else None
        base = first if isinstance(first, Imported) and first.is_sglangs else None
        outside = context.scope, context.attributes, context.base_class, self._enclosing
        self._enclosing = self._enclosing or context.scope
        context.scope = Scope(context.scope)
        context.attributes, context.base_class = Scope(None), base
        self._statements(node.body)
        for name in context.scope.known_names():
            context.attributes.bind(name, context.scope.get(name), context.branch)
        context.scope, context.attributes, context.base_class, self._enclosing = outside
        overrides = any(
            isinstance(member, ast.AnnAssign) or getattr(member, "name", "") == "__init__"
            for member in node.body
        )
        inherits = base and not overrides and not node.decorator_list
        context.scope.bind(
            node.name,
            base._replace(is_subclass=True) if base and inherits else NOT_SGLANGS,
            context.branch,
        )

    def _assign(
        self, targets: list[ast.expr], node: ast.expr | None, declared: Value = None
    ) -> None:
        context, first = self._context, targets[0]
        if node is None:
            value = None
        elif (
            len(targets) == 1
            and isinstance(first, ast.Subscript)
            and text_of(first.slice) is not None
        ):
            self._set_key(first, node)
            return
        else:
            value = context.evaluate(node, last_name(first))
            mappings.note_parser_name(context, last_name(first), node)
        if isinstance(value, Fragment):
            named = context.collector.fragment(last_name(first))
            named.is_dict = value.is_dict
            named.add(value)
            if len(targets) > 1 or isinstance(node, (ast.Name, ast.Attribute)):
                named.add(Unseen("it has a second name"))
                value.add(Unseen("it has a second name"))
            if context.scope is context.module_scope and named.name.isupper():
                named.add(Unseen(f"other modules may import {named.name}"))
                named.is_used_by_other_code = named.is_dict
            value = named
        elif text_of(node) is not None and not (text_of(node) or "").strip():
            value = context.collector.fragment(last_name(first))  # flags may be added later
        if isinstance(declared, Instance) or value is None:
            value = declared
        for target in targets:
            self._bind(target, value)

    def _set_key(self, target: ast.Subscript, node: ast.expr) -> None:
        context = self._context
        owner = context.evaluate(target.value)
        item = mappings.keyed_item(context, target.slice, node, last_name(target.value))
        if isinstance(owner, Fragment) and owner.is_dict:
            owner.add_step(item, context.branch)

    def _bind(self, target: ast.expr, value: Value) -> None:
        context = self._context
        match target:
            case ast.Name(name):
                context.scope.bind(name, value, context.branch)
            case ast.Attribute(ast.Name("self" | "cls"), name):
                if isinstance(value, Fragment):
                    value.add(Unseen(f"other methods may change self.{name}", may_override=True))
                context.defined.add(name)
                context.attributes.bind(name, value, context.branch)
            case ast.Attribute():
                context.pass_on(value)
                expressions.attribute(context, target, "write")
            case ast.Tuple(inner) | ast.List(inner):
                context.pass_on(value)
                for each in inner:
                    self._bind(each, None)
            case ast.Subscript(owner_node, index):
                context.pass_on(value)
                context.evaluate(index)
                if isinstance(owner := context.evaluate(owner_node), Fragment):
                    owner.add(COMPUTED_KEY)
            case _:
                context.pass_on(value)

    def _add_to(self, node: ast.AugAssign) -> None:
        context = self._context
        target = context.evaluate(node.target)
        if isinstance(target, Fragment) and target.is_dict:
            mappings.merge(context, target, node.value, target.name)
            return
        value = context.evaluate(node.value, last_name(node.target))
        if isinstance(target, Fragment):
            target.add_step(commands.appended(context, node.value, value), context.branch)
        elif (
            isinstance(value, Fragment) and isinstance(node.target, ast.Name) and not value.is_dict
        ):
            started = context.collector.fragment(node.target.id)
            started.add(Unseen(f"{node.target.id} may already hold options"))
            started.add(value, context.branch)
            context.scope.bind(node.target.id, started, ())
        else:
            context.pass_on(value)

    def _if(self, node: ast.If) -> Test | None:
        context = self._context
        earlier: list[Test] = []  # an `elif` chain is a loop here, as it may be very long
        goes_on = None
        while True:
            untaken = AllOf(tuple(Not(test) for test in earlier[-_MAX_TESTS:]))
            with context.inside(Block(untaken)):
                test = conditions.test_of(context, node.test)
            self._statements(node.body, Block(AllOf((untaken, test)) if earlier else test))
            if not earlier and isinstance(node.body[-1], _LEAVES) and mentions_sglang(test):
                goes_on = Not(test)
            earlier.append(test)
            if len(node.orelse) != 1 or not isinstance(node.orelse[0], ast.If):
                break
            node = node.orelse[0]
        self._statements(
            node.orelse, Block(AllOf(tuple(Not(test) for test in earlier[-_MAX_TESTS:])))
        )
        return goes_on

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        context = self._context
        if isinstance(node, ast.While):
            context.evaluate(node.test)
        else:
            context.pass_on(context.evaluate(node.iter))
            self._bind(node.target, None)
        self._statements(node.body, Block())
        self._statements(node.orelse, Block())

    def _with(self, node: ast.With | ast.AsyncWith) -> None:
        context = self._context
        caught: frozenset[str] = frozenset()
        for item in node.items:
            manager = item.context_expr
            if isinstance(manager, ast.Call) and last_name(manager) in ("suppress", "raises"):
                caught |= imports.exceptions_in(manager.args)
            value = context.evaluate(manager)
            if item.optional_vars:
                self._bind(item.optional_vars, value)
        outer_guard = context.guard
        if "ImportError" in caught:
            context.guard = Guard(frozenset(), has_fallback=False)
        self._statements(node.body, *([Block(True, caught)] if caught else []))
        context.guard = outer_guard

    def _try(self, node: ast.Try) -> Test | None:
        context = self._context
        swallowing = [each for each in node.handlers if not isinstance(each.body[-1], ast.Raise)]
        caught = frozenset(name for each in swallowing for name in imports.caught_by(each))
        outer_guard = context.guard
        context.guard = imports.guard_of(node.handlers) or outer_guard
        imported = AllOf(tuple(imports.sglang_imports(node.body)))
        leading = len(list(takewhile(_is_an_import, node.body)))
        with context.inside(Block(True, caught)):
            self._statements(node.body[:leading])
            worked = AllOf(tuple(imports.sglang_imports(node.body[:leading])))
            self._statements(node.body[leading:], *([Block(worked)] if worked.tests else []))
        context.guard = outer_guard
        for handler in node.handlers:
            self._statements(handler.body, Block(imports.handler_test(node.body, handler)))
        self._statements(node.orelse, Block(imported if imported.tests else UNDECIDED))
        self._statements(node.finalbody)
        all_leave = all(isinstance(each.body[-1], _LEAVES) for each in node.handlers)
        return imported if imported.tests and node.handlers and all_leave else None


def _is_an_import(node: ast.stmt) -> bool:
    return isinstance(node, (ast.Import, ast.ImportFrom))


def _may_hold_routes_or_options(text: str) -> bool:
    """Whether a string in it is the name of a route or of an option."""
    routes, fields = catalogue.table("routes"), catalogue.table("fields")
    names = re.findall(r"""[/"'](\w+_\w+)["'?/]""", text)
    return any(name in fields or name in REPLY_KEYS or f"/{name}" in routes for name in names)
