"""Tests of the installed SGLang: its version, its names and its options."""

from __future__ import annotations

import ast
import re

from ...branches import (
    UNDECIDED,
    UNDECIDED_VERSION,
    AllOf,
    HasOption,
    HasSymbol,
    Not,
    Test,
    VersionIs,
    any_of,
    mentions_sglang,
)
from .context import OPTION_NAMES, Condition, Context, Imported, InstalledVersion, Value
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
    if isinstance(value, InstalledVersion) or _NAMES_A_VERSION_TEST.search(last_name(node)):
        return UNDECIDED_VERSION
    return _is_imported(value) if isinstance(node, ast.Name) else UNDECIDED


def _is_imported(value: Value) -> Test:
    """For a name that is None where its import failed."""
    if isinstance(value, Imported) and value.is_sglangs:
        found = any_of(*(HasSymbol(source.path) for source in value.sources))
        return AllOf((found, UNDECIDED))
    return UNDECIDED


def comparison(context: Context, node: ast.Compare) -> Condition | None:
    nodes = [node.left, *node.comparators]
    with context.without_routes():
        values = [context.evaluate(operand) for operand in nodes]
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
    if isinstance(operator, (ast.In, ast.NotIn)):
        name = text_of(left)
        if name and right_value in (OPTION_NAMES, InstalledVersion("release")):
            return HasOption(name) if isinstance(operator, ast.In) else Not(HasOption(name))
    is_against_none = (
        isinstance(operator, (ast.Is, ast.IsNot))
        and isinstance(right, ast.Constant)
        and right.value is None
    )
    if is_against_none and isinstance(left_value, Imported) and left_value.is_sglangs:
        found = any_of(*(HasSymbol(source.path) for source in left_value.sources))
        return found if isinstance(operator, ast.IsNot) else Not(found)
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
    is_parsed = isinstance(other, ast.Call) and len(other.args) == 1
    written = context.source.literal(
        other.args[0] if isinstance(other, ast.Call) and is_parsed else other
    )
    numbers = written if isinstance(written, tuple) else ()
    is_numbers = len(numbers) == 3 and all(type(part) is int for part in numbers)
    if (
        operator
        and isinstance(written, str)
        and version.form == ("parsed" if is_parsed else "text")
    ):
        return VersionIs(operator, written, as_text=not is_parsed)
    if operator and is_numbers and version.form == "other":
        return VersionIs(operator, numbers, as_text=False)
    return UNDECIDED_VERSION


def version_method(version: InstalledVersion, call: ast.Call) -> Value:
    method, argument = last_name(call.func), text_of(call.args[0]) if call.args else None
    if argument and method == "startswith" and version.form == "text":
        return Condition(VersionIs("startswith", argument, as_text=True))
    if argument and method == "since" and version.form == "release":
        return Condition(VersionIs(">=", argument, as_text=False))
    return InstalledVersion("other")
