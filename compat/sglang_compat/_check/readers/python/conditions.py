"""Tests of the installed SGLang: its version, its names and its options."""

from __future__ import annotations

import ast
import re

from ...branches import (
    UNDECIDED,
    UNDECIDED_VERSION,
    AllOf,
    HasOption,
    HasParameter,
    Not,
    Test,
    VersionIs,
    any_of,
    mentions_sglang,
)
from .context import Condition, Context, Imported, InstalledVersion, Parameters, Value
from .source import last_name, text_of

_OPERATORS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_NAMES_A_VERSION_TEST = re.compile(
    r"sgl\w*_(ver|at_least|[gl][et]\b|\d)|(new|old|legacy)_sgl", re.IGNORECASE
)


def test_of(context: Context, node: ast.expr) -> Test:
    return as_test(context, node, context.evaluate(node))


def as_test(context: Context, node: ast.expr, value: Value) -> Test:
    if isinstance(value, Condition):
        # People flip constants by hand, so the other branch matters too.
        return value.test if mentions_sglang(value.test) else UNDECIDED
    if isinstance(value, Imported) and value.path == "typing.TYPE_CHECKING":
        return False
    if isinstance(value, InstalledVersion | Parameters) or _NAMES_A_VERSION_TEST.search(
        last_name(node)
    ):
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
        test = (
            any_of(*(HasParameter(path, name) for path, _ in of.sources)) if of else HasOption(name)
        )
        return test if isinstance(operator, ast.In) else Not(test)
    match operator, right, left_value:
        case ast.Is() | ast.IsNot(), ast.Constant(None), Imported(is_sglangs=True, exists=exists):
            return exists if isinstance(operator, ast.IsNot) else Not(exists)
    symbol = _OPERATORS.get(type(operator))
    if isinstance(left_value, InstalledVersion):
        return _version_test(context, left_value, symbol, right)
    if isinstance(right_value, InstalledVersion):
        return _version_test(context, right_value, symbol and _MIRRORED[symbol], left)
    is_about_sglang = any(_NAMES_A_VERSION_TEST.search(last_name(node)) for node in nodes)
    return UNDECIDED_VERSION if is_about_sglang else UNDECIDED


def _version_test(
    context: Context, version: InstalledVersion, operator: str | None, other: ast.expr
) -> Test:
    match version.form, other:
        case "text", ast.Constant(str(text)) if operator:
            return VersionIs(operator, text, as_text=True)
        case "parsed", ast.Call(_, [ast.Constant(str(text))]) if operator:
            return VersionIs(operator, text, as_text=False)
    numbers = context.source.literal(other)
    is_numbers = isinstance(numbers, tuple) and list(map(type, numbers)) == [int] * 3
    if operator and isinstance(numbers, tuple) and is_numbers and version.form == "other":
        return VersionIs(operator, numbers, as_text=False)
    return UNDECIDED_VERSION


def version_method(version: InstalledVersion, call: ast.Call) -> Value:
    method, argument = last_name(call.func), text_of(call.args[0]) if call.args else None
    if argument and method == "startswith" and version.form == "text":
        return Condition(VersionIs("startswith", argument, as_text=True))
    if argument and method == "since" and version.form == "release":
        return Condition(VersionIs(">=", argument, as_text=False))
    return InstalledVersion("other")
