"""Goes through statements in order, keeping track of names and branches."""

from __future__ import annotations

import ast
import re
from contextlib import suppress
from itertools import takewhile

from ...._base.files import UnreadableError
from ...._releases import catalogue
from ...._releases.symbols import usual_names
from ...branches import UNDECIDED, AllOf, Block, Not, Test, mentions_sglang
from ...facts import Source
from ...snippets import Snippet
from ..collector import Collector
from ..fragments import COMPUTED_KEY, Fragment, Unseen
from ..vocabulary import REPLY_KEYS
from . import commands, conditions, expressions, imports, mappings, members, subclasses
from .context import NOT_SGLANGS, Context, Function, Guard, Home, Imported, Instance, Scope, Value
from .modules import Modules
from .source import PythonSource, last_name, text_of

_TELLING = (
    "sglang|SGL|server_args|--|_SIZE|_parallel_size|RETURN_ORIGINAL|SYNC_TOKEN"
    "|_parser|_request(|http://|update_weights_from|sampling_params"
)
_QUOTED_NAME = re.compile(r"""([/"'](\w+_\w+)["'?/])""")
_OBJECTS = [name + "." * usual_names.is_common(name) for name in usual_names.CLASSES]
_ATTRIBUTE = re.compile(r"""[."'](\w+)""")
_LEAVES = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_MAX_TESTS = 12  # of one `elif` chain, or of the early returns in one block


def read_python(
    collector: Collector, sources: list[PythonSource], home: Home | None = None
) -> None:
    """A module, or the cells of a notebook, which share their names."""
    module = Context(collector, expressions.evaluate, home)
    for source in sources:
        _top_level(module, source)
    bound = ((name, module.scope.get(name)) for name in module.scope.known_names())
    names = [n for n, of in bound if not isinstance(of, Imported) or of.path.startswith("sglang")]
    text = "".join(source.snippet.text for source in sources)
    module.sglang_imports.update(re.findall(r"  from (sglang\.srt)", text))  # inside functions
    names += [f"{name}." for name in module.scope.exports()] + _telling_words(text)
    while module.unread:
        node, around = module.unread.popleft()
        is_nested = (around.around_class or around.scope) is not module.scope
        knows_self = around.base_class or around.attributes.knows_a_name
        knows_self = knows_self if around.around_class else _takes_self(node)
        code = around.source.place(node).text
        if is_nested or knows_self or any(name in code for name in names):
            _function(around, node)


def exports_of(modules: Modules[Value], folder: str, text: str) -> dict[str, Value]:
    module = Context(Collector(), expressions.evaluate, Home(modules, folder))
    with suppress(UnreadableError):
        _top_level(module, PythonSource(Snippet(text)))
    return module.scope.exports()


def _top_level(module: Context, source: PythonSource) -> None:
    module.source, module.function = source, source.tree
    _statements(module, source.tree.body)


def _telling_words(text: str) -> list[str]:
    """Most functions have nothing to do with SGLang, and reading them is the main cost."""
    words = [word for word in (*_TELLING.split("|"), *_OBJECTS) if word in text]
    words += usual_names.lost_names().keys() & _ATTRIBUTE.findall(text)
    routes, fields = catalogue.table("routes"), catalogue.table("fields")
    found = set(_QUOTED_NAME.findall(text))
    return words + [w for w, n in found if n in fields or n in REPLY_KEYS or f"/{n}" in routes]


def _takes_self(node: Function) -> bool:
    return any(first.arg == "self" and not first.annotation for first in node.args.args[:1])


def _function(around: Context, node: Function) -> None:
    context = around.inside(Block())
    context.scope = Scope(around.around_class or around.scope, runs_later=True)
    context.function, context.around_class, context.guard = node, None, None
    for parameter in ast.iter_child_nodes(node.args):
        if isinstance(parameter, ast.arg):
            context.scope.bind(parameter.arg, _annotated(context, parameter.annotation), ())
    if _takes_self(node):
        own = context.own_class if around.around_class else subclasses.patched_by(context, node)
        context.scope.bind("self", members.instance_of(own), ())
    parameters = [*reversed(node.args.kwonlyargs), *reversed(node.args.args)]
    defaults = [*reversed(node.args.kw_defaults), *reversed(node.args.defaults)]
    context.pass_on(*map(context.evaluate, filter(None, defaults)))
    for named, default in zip(parameters, defaults, strict=False):
        mappings.note_parser_name(context, named.arg, default)
    _statements(context, node.body)


def _annotated(context: Context, annotation: ast.expr | None) -> Value:
    match annotation:
        case ast.Name(name) | ast.Constant(str(name)):
            return _of_class(context.scope.get(name), name)
        case ast.Attribute(ast.Name(owner), name):
            module = context.scope.get(owner)
            return _of_class(module.member(name) if isinstance(module, Imported) else None, name)
        case ast.Subscript(outer, inner) if last_name(outer) == "Optional":
            return _annotated(context, inner)
        case ast.Subscript():
            return NOT_SGLANGS
        case ast.BinOp(left, ast.BitOr(), ast.Constant(None)):
            return _annotated(context, left)
    return None


def _of_class(value: Value, name: str) -> Value:
    if not isinstance(value, Imported) or not value.is_sglangs:
        is_another = name.isidentifier() and name not in ("Any", "object")
        return NOT_SGLANGS if value is NOT_SGLANGS or (is_another and "Args" not in name) else None
    # The import may be under TYPE_CHECKING, which never runs.
    sources = (
        Source(path, () if any(b.test is False for b in at) else at) for path, at in value.sources
    )
    evidence = "possible" if "Base" in name else value.evidence  # a subclass may differ
    return members.instance_of(value._replace(sources=tuple(sources), evidence=evidence))


def _statements(around: Context, statements: list[ast.stmt], *blocks: Block) -> None:
    context = around.inside(*blocks)
    deepest = len(context.branch) + _MAX_TESTS
    for statement in statements:
        goes_on = _statement(context, statement)
        if goes_on is not None and len(context.branch) < deepest:
            context = context.inside(Block(goes_on))


def _statement(context: Context, node: ast.stmt) -> Test | None:
    """Returns the test of SGLang on which the statements after it depend, if there is one."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            _define(context, node)
        case ast.Import() | ast.ImportFrom():
            imports.read_import(context, node)
        case ast.Assign(targets, value):
            _assign(context, targets, value)
        case ast.AnnAssign(target, annotation, value):
            if context.around_class:
                context.defined.add(last_name(target))
            _assign(context, [target], value, _annotated(context, annotation))
        case ast.AugAssign():
            _add_to(context, node)
        case ast.Expr(value):
            context.evaluate(value)
        case ast.If():
            return _if(context, node)
        case ast.ClassDef():
            _class(context, node)
        case ast.For() | ast.AsyncFor() | ast.While():
            _loop(context, node)
        case ast.With() | ast.AsyncWith():
            _with(context, node)
        case ast.Match(subject, cases):
            context.pass_on(context.evaluate(subject))
            for case in cases:
                _statements(context, case.body, Block())
        case ast.Delete([ast.Subscript(owner, key)]):
            mappings.remove(context, context.evaluate(owner), key)
        case ast.Global(names) | ast.Nonlocal(names):
            context.pass_on(*map(context.scope.get, names))
        case _ if hasattr(node, "handlers"):
            return _try(context, node)  # type: ignore[arg-type]
        case _:
            context.evaluate_children(node)
    return None


def _define(context: Context, node: Function) -> None:
    for decorator in node.decorator_list:
        context.without_routes().evaluate(decorator)
    context.defined.add(node.name)
    context.scope.bind(node.name, NOT_SGLANGS, context.branch)
    context.unread.append((node, context))


def _class(context: Context, node: ast.ClassDef) -> None:
    base, subclass = subclasses.read_class(context, node)
    body = context.inside()
    body.around_class, body.scope = context.around_class or context.scope, Scope(context.scope)
    body.attributes, body.base_class, body.own_class = Scope(None), base, subclass
    _statements(body, node.body)
    for name in body.scope.known_names():
        body.attributes.bind(name, body.scope.get(name), context.branch)
    context.scope.bind(node.name, subclass or NOT_SGLANGS, context.branch)


def _assign(
    context: Context, targets: list[ast.expr], node: ast.expr | None, declared: Value = None
) -> None:
    first, value = targets[0], None
    match targets:
        case [ast.Subscript(mapping, ast.Constant(str()) as key)] if node:
            owner = context.evaluate(mapping)
            item = mappings.keyed_item(context, key, node, last_name(mapping))
            if isinstance(owner, Fragment) and owner.is_dict:
                owner.add_step(item, context.branch)
            return
    if node:
        value = context.evaluate(node, last_name(first))
        mappings.note_parser_name(context, last_name(first), node)
    if isinstance(value, Fragment):
        named = context.collector.fragment(last_name(first), value, is_dict=value.is_dict)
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
        _bind(context, target, value)


def _bind(context: Context, target: ast.expr, value: Value) -> None:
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
                _bind(context, each, None)
        case ast.Subscript(owner_node, index):
            context.pass_on(value)
            context.evaluate(index)
            if isinstance(owner := context.evaluate(owner_node), Fragment):
                owner.add(COMPUTED_KEY)
        case _:
            context.pass_on(value)


def _add_to(context: Context, node: ast.AugAssign) -> None:
    target = context.evaluate(node.target)
    if isinstance(target, Fragment) and target.is_dict:
        mappings.merge(context, target, node.value, target.name)
        return
    value = context.evaluate(node.value, last_name(node.target))
    if isinstance(target, Fragment):
        target.add_step(commands.appended(context, node.value, value), context.branch)
    elif isinstance(value, Fragment) and isinstance(node.target, ast.Name) and not value.is_dict:
        earlier = Unseen(f"{node.target.id} may already hold options")
        started = context.collector.fragment(node.target.id, earlier)
        started.add(value, context.branch)
        context.scope.bind(node.target.id, started, ())
    else:
        context.pass_on(value)


def _if(context: Context, node: ast.If) -> Test | None:
    failed: list[Test] = []  # an `elif` chain is a loop here, as it may be very long
    rest: list[ast.stmt] = [node]
    goes_on = None
    while len(rest) == 1 and isinstance(rest[0], ast.If):
        node, untaken = rest[0], AllOf(tuple(failed[-_MAX_TESTS:]))
        test = conditions.test_of(context.inside(Block(untaken)), node.test)
        _statements(context, node.body, Block(AllOf((untaken, test)) if failed else test))
        if not failed and isinstance(node.body[-1], _LEAVES) and mentions_sglang(test):
            goes_on = Not(test)
        failed.append(Not(test))
        rest = node.orelse
    _statements(context, rest, Block(AllOf(tuple(failed[-_MAX_TESTS:]))))
    return goes_on


def _loop(context: Context, node: ast.For | ast.AsyncFor | ast.While) -> None:
    if isinstance(node, ast.While):
        context.evaluate(node.test)
    else:
        context.pass_on(context.evaluate(node.iter))
        _bind(context, node.target, None)
    _statements(context, node.body, Block())
    _statements(context, node.orelse, Block())


def _with(context: Context, node: ast.With | ast.AsyncWith) -> None:
    caught: frozenset[str] = frozenset()
    for item in node.items:
        manager = item.context_expr
        if isinstance(manager, ast.Call) and last_name(manager) in ("suppress", "raises"):
            caught |= imports.exceptions_in(manager.args)
        value = context.evaluate(manager)
        if item.optional_vars:
            _bind(context, item.optional_vars, value)
    body = context.inside(*([Block(True, caught)] if caught else []))
    if "ImportError" in caught:
        body.guard = Guard(frozenset(), has_fallback=False)
    _statements(body, node.body)


def _try(context: Context, node: ast.Try) -> Test | None:
    swallowing = [each for each in node.handlers if not isinstance(each.body[-1], ast.Raise)]
    caught = frozenset(name for each in swallowing for name in imports.caught_by(each))
    body = context.inside(Block(True, caught))
    body.guard = imports.guard_of(node.handlers, context.guard)
    imported = AllOf(tuple(imports.sglang_imports(node.body)))
    leading = list(takewhile(lambda each: isinstance(each, ast.Import | ast.ImportFrom), node.body))
    worked = AllOf(tuple(imports.sglang_imports(leading)))
    _statements(body, leading)
    _statements(body, node.body[len(leading) :], *([Block(worked)] if worked.tests else []))
    for handler in node.handlers:
        _statements(context, handler.body, Block(imports.handler_test(node.body, handler)))
    _statements(context, node.orelse, Block(imported if imported.tests else UNDECIDED))
    _statements(context, node.finalbody)
    all_leave = all(isinstance(each.body[-1], _LEAVES) for each in node.handlers)
    return imported if imported.tests and node.handlers and all_leave else None
