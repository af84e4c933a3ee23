"""Goes through an expression once, noting its facts and returning what is known of its value."""

from __future__ import annotations

import ast

from ...._releases import long_names
from ...._releases.symbols.usual_names import lost_names
from ...branches import AllOf, Block, Not, Test, any_of
from ...facts import Access
from ..fragments import Fragment, Unseen
from . import calls, commands, conditions, mappings, members
from .context import Condition, Context, InstalledVersion, Parameters, Scope, Value

_HasAScope = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp | ast.Lambda


def evaluate(context: Context, node: ast.expr, hint: str = "") -> Value:
    if isinstance(node, ast.Name):
        value = context.scope.get(node.id)
        return members.by_usual_name(context, node.id, "any") if value is None else value
    if commands.is_string(node):
        if hint:
            commands.note_script(context, node)
        return commands.string(context, [node], [])
    match node:
        case ast.Constant(constant):
            return Condition(constant) if isinstance(constant, bool) else None
        case ast.Attribute():
            return attribute(context, node, "read")
        case ast.Call():
            return calls.call(context, node, hint)
        case ast.List(elements) | ast.Tuple(elements):
            return commands.sequence(context, elements, is_list=isinstance(node, ast.List))
        case ast.Dict():
            return mappings.literal(context, node, hint)
        case ast.BinOp(_, ast.Add()):
            return commands.addition(context, node)
        case ast.BinOp(left, ast.Mod(), right) if commands.is_string(left):
            context.pass_on(context.evaluate(right))
            return context.evaluate(left)
        case ast.BinOp(left, ast.BitOr(), right):
            merged = context.collector.fragment(hint, is_dict=True)
            mappings.merge(context, merged, left, hint)
            mappings.merge(context, merged, right, hint)
            return merged if any(isinstance(part, Fragment) for part, _ in merged.parts) else None
        case ast.Compare():
            return conditions.comparison(context, node)
        case ast.UnaryOp(ast.Not(), operand):
            return Condition(Not(conditions.test_of(context, operand)))
        case ast.BoolOp():
            return _short_circuit(context, node, hint)
        case ast.IfExp():
            return _choice(context, node, hint)
        case ast.Await(inner) | ast.Starred(inner):
            return context.evaluate(inner, hint)
        case ast.Subscript(owner, index):
            return _subscript(context, owner, index)
        case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp() | ast.Lambda():
            return _in_own_scope(context, node)
        case ast.NamedExpr(ast.Name(name), inner):
            value = context.evaluate(inner, name)
            context.scope.bind(name, value, context.branch)
            return value
    context.evaluate_children(node)
    return None


def attribute(context: Context, node: ast.Attribute, access: Access) -> Value:
    is_own = isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")
    if is_own and (known := context.attributes.get(node.attr)) is not None:
        return known
    owner = context.evaluate(node.value)
    name = node.attr
    is_telling = name.startswith("sglang_") or name in long_names() or name in lost_names()
    if owner is None and not is_telling:
        return members.by_usual_name(context, name, "any")
    position = context.source.name_position(node)
    return members.member(context, node.value, owner, name, access, position)


def _subscript(context: Context, owner: ast.expr, index: ast.expr) -> Value:
    value = context.evaluate(owner)
    context.pass_on(value)
    context.without_routes().evaluate(index)
    return InstalledVersion("other") if isinstance(value, InstalledVersion) else None


def _short_circuit(context: Context, node: ast.BoolOp, hint: str) -> Value:
    is_and = isinstance(node.op, ast.And)
    tests: list[Test] = []
    for operand in node.values:
        so_far = AllOf(tuple(tests[-8:])) if is_and else Not(any_of(*tests[-8:]))
        value = (context.inside(Block(so_far)) if tests else context).evaluate(operand, hint)
        context.pass_on(value)
        tests.append(conditions.as_test(context, operand, value))
    return Condition(AllOf(tuple(tests)) if is_and else any_of(*tests))


def _choice(context: Context, node: ast.IfExp, hint: str) -> Value:
    test = conditions.test_of(context, node.test)
    then, otherwise = context.inside(Block(test)), context.inside(Block(Not(test)))
    arms = [(then.evaluate(node.body, hint), then.branch)]
    arms.append((otherwise.evaluate(node.orelse, hint), otherwise.branch))
    fragments = [(value, branch) for value, branch in arms if isinstance(value, Fragment)]
    if not fragments:
        return arms[0][0] if arms[0][0] == arms[1][0] else None
    either = context.collector.fragment(hint, is_dict=fragments[0][0].is_dict)
    either.add(Unseen("its options depend on a condition", may_override=len(fragments) < 2))
    for fragment, branch in fragments:
        either.add(fragment, branch)
    return either


def _in_own_scope(context: Context, node: _HasAScope) -> Value:
    loops = [] if isinstance(node, ast.Lambda) else node.generators
    iterated = [context.evaluate(loop.iter) for loop in loops]
    own = [node.args] if isinstance(node, ast.Lambda) else [loop.target for loop in loops]
    body = context.inside(Block())
    body.scope = Scope(context.scope)
    for bound in (inner for target in own for inner in ast.walk(target)):
        if isinstance(bound, (ast.Name, ast.arg)):
            body.scope.bind(bound.id if isinstance(bound, ast.Name) else bound.arg, None, ())
    tests = [conditions.test_of(body, test) for loop in loops for test in loop.ifs]
    body = body.inside(Block(AllOf(tuple(tests))))
    results = (getattr(node, field, None) for field in ("elt", "key", "value", "body"))
    body.pass_on(*map(body.evaluate, filter(None, results)))
    context.pass_on(*iterated)
    if iterated and isinstance(iterated[0], InstalledVersion):
        return InstalledVersion("other")
    return iterated[0] if iterated and isinstance(iterated[0], Parameters) else None
