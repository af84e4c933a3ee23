"""Tests of the installed SGLang: its version, its names and its options."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from contextlib import suppress
from operator import eq, ge, gt, le, lt, ne
from typing import Any

from packaging.version import InvalidVersion, Version

from ...branches import UNDECIDED, UNDECIDED_VERSION, AllOf, Not, Test, any_of, mentions_sglang
from ...probes import has_option, has_parameter
from .context import Condition, Context, Imported, InstalledVersion, Parameters, Value
from .source import last_name, text_of

_Compare = Callable[[Any, Any], bool]
_OPERATORS = {ast.Lt: lt, ast.LtE: le, ast.Gt: gt, ast.GtE: ge, ast.Eq: eq, ast.NotEq: ne}
_NAMES_A_VERSION_TEST = re.compile(
    r"sgl\w*_(ver|at_least|[gl][et]\b|\d)|(new|old|legacy)_sgl|(supports|accepts)_?(kw|arg|param)",
    re.IGNORECASE,
)


def test_of(context: Context, node: ast.expr) -> Test:
    return as_test(context, node, context.evaluate(node))


def as_test(context: Context, node: ast.expr, value: Value) -> Test:
    if isinstance(value, Condition):
        # People flip constants by hand, so the other branch matters too.
        return value.test if mentions_sglang(value.test) else UNDECIDED
    if isinstance(value, Imported) and value.path == "typing.TYPE_CHECKING":
        return False
    is_named_so = _NAMES_A_VERSION_TEST.search(last_name(node))
    if is_named_so or isinstance(value, InstalledVersion | Parameters):
        return UNDECIDED_VERSION
    match node:  # the program's own helper, as in accepts(ServerArgs, "name")
        case ast.Call(_, [ast.Name(name), ast.Constant(str())]):
            if getattr(context.scope.get(name), "is_sglangs", False):
                return UNDECIDED_VERSION
    if isinstance(node, ast.Name) and isinstance(value, Imported) and value.is_sglangs:
        return AllOf((value.exists, UNDECIDED))  # the name is None where its import failed
    return UNDECIDED


def comparison(context: Context, node: ast.Compare) -> Condition | None:
    nodes = [node.left, *node.comparators]
    values = list(map(context.without_routes().evaluate, nodes))
    tests = []
    for index, operator in enumerate(node.ops):
        pair = slice(index, index + 2)
        tests.append(_compared(context, operator, nodes[pair], values[pair]))
    for operand, value in zip(nodes, values, strict=True):
        if not isinstance(operand, ast.Constant):
            context.pass_on(value)
    return None if set(tests) == {UNDECIDED} else Condition(AllOf(tuple(tests)))


def _compared(
    context: Context, operator: ast.cmpop, nodes: list[ast.expr], values: list[Value]
) -> Test:
    (left, right), (left_value, right_value) = nodes, values
    if isinstance(right_value, Parameters) or right_value == InstalledVersion("release"):
        name, of = text_of(left), getattr(right_value, "of", None)
        if not name or not isinstance(operator, (ast.In, ast.NotIn)):
            return UNDECIDED_VERSION
        tests = [has_parameter(path, name) for path, _ in of.sources] if of else [has_option(name)]
        test = any_of(*tests)
        return test if isinstance(operator, ast.In) else Not(test)
    match operator, right, left_value:
        case ast.Is() | ast.IsNot(), ast.Constant(None), Imported(is_sglangs=True, exists=exists):
            return exists if isinstance(operator, ast.IsNot) else Not(exists)
    compare = _OPERATORS.get(type(operator))
    if isinstance(left_value, InstalledVersion):
        return _version_test(context, left_value, compare, right)
    if isinstance(right_value, InstalledVersion):
        return _version_test(context, right_value, compare and (lambda a, b: compare(b, a)), left)
    is_about_sglang = any(_NAMES_A_VERSION_TEST.search(last_name(node)) for node in nodes)
    return UNDECIDED_VERSION if is_about_sglang else UNDECIDED


def _version_test(
    context: Context, version: InstalledVersion, compare: _Compare | None, other: ast.expr
) -> Test:
    match version.form, other:
        case "text", ast.Constant(str(text)) if compare:  # as text, "0.5.10" is less than "0.5.9"
            return lambda release: compare(str(release.version), text)
        case "parsed", ast.Call(_, [ast.Constant(str(text))]) if compare:
            return _parsed_test(compare, text)
    numbers = context.source.literal(other)
    is_numbers = isinstance(numbers, tuple) and list(map(type, numbers)) == [int] * 3
    if compare and is_numbers and version.form == "other":
        return lambda release: compare(release.version.release, numbers)
    return UNDECIDED_VERSION


def _parsed_test(compare: _Compare, text: str) -> Test:
    with suppress(InvalidVersion):
        other = Version(text)
        return lambda release: compare(release.version, other)
    return UNDECIDED_VERSION


def version_method(version: InstalledVersion, call: ast.Call) -> Value:
    method, argument = last_name(call.func), text_of(call.args[0]) if call.args else None
    if argument and method == "startswith" and version.form == "text":
        return Condition(lambda release: str(release.version).startswith(argument))
    if argument and method == "since" and version.form == "release":
        return Condition(_parsed_test(ge, argument))
    return InstalledVersion("other")
