"""Strings and lists that may become a command."""

from __future__ import annotations

import ast
import re

from ...._releases import catalogue
from ...facts import EXPANDED, Quoted, Syntax, Word
from ...snippets import SnippetBuilder
from ..fragments import Fragment, Unseen
from ..shell import HOLDS_A_COMMAND, HOLDS_FLAGS
from ..variables import variables_in
from ..vocabulary import REPLY_KEYS, route_in
from .context import Context, InstalledVersion, Value
from .requests import note_route
from .source import outline_of, text_of

_IMPORTS_SGLANG = re.compile(r"^[ \t]*(from|import) sglang\b", re.MULTILINE)


def is_string(node: ast.AST) -> bool:
    return isinstance(node, ast.JoinedStr) or text_of(node) is not None


def note_name(context: Context, node: ast.expr) -> None:
    text = text_of(node) or ""
    code = context.source.snippet.text
    is_a_key = text in REPLY_KEYS and (text.startswith("spec_") or "meta_info" in code)
    if is_a_key or (context.names_routes and text in catalogue.table("fields")):
        context.note(Quoted(text, context.source.position(node), context.branch))


def note_script(context: Context, node: ast.expr) -> None:
    """Python in a string, as for `python -c`."""
    text = text_of(node) or ""
    if "sglang" in text and _IMPORTS_SGLANG.search(text):
        context.collector.embedded.append(("python", context.source.contents(node)))


def string(context: Context, operands: list[ast.expr], values: list[Value]) -> Value:
    """Strings that are added to each other. `values` are those of the operands that are not."""
    fields = [
        context.evaluate(field.value)
        for node in operands
        if isinstance(node, ast.JoinedStr)
        for field in node.values
        if isinstance(field, ast.FormattedValue)
    ]
    routes = [note_route(context, node) for node in operands]
    note_name(context, operands[0])
    text = "".join(map(outline_of, operands))
    holds_fragments = any(isinstance(value, Fragment) for value in (*fields, *values))
    is_telling = HOLDS_FLAGS.search(text) or HOLDS_A_COMMAND.search(text) or "SGL" in text
    if not holds_fragments and not is_telling:
        return routes[-1]
    builder = SnippetBuilder(context.source.snippet)
    inserted: dict[int, Fragment] = {}
    field_positions: list[int] = []
    others = iter(values)
    for node in operands:
        if is_string(node):
            field_positions += context.source.add_string(builder, node)
            continue
        if isinstance(value := next(others), Fragment):
            inserted[builder.length] = value
        builder.put(EXPANDED, *context.source.place(node)[1:])
    for position, value in zip(field_positions, fields, strict=False):
        if isinstance(value, Fragment):
            inserted[position] = value
    snippet = builder.build()
    if snippet.text.lstrip().startswith("{"):
        context.collector.facts += variables_in(snippet, context.branch)
    fragment = context.shell.fragment(snippet, context.branch, inserted)
    context.pass_on(*inserted.values())
    return fragment


def sequence(context: Context, elements: list[ast.expr], *, is_list: bool) -> Fragment:
    """The items of a list or tuple, or the arguments of a call. Only a list can lose an item."""
    outlines = [outline_of(element) for element in elements]
    routes = tuple(filter(None, map(route_in, outlines)))
    first = next((element for element in elements if text_of(element) is not None), None)
    quote = context.source.place(first).text[-1] if first else '"'
    syntax = Syntax("list", "comma" if is_list else "", ", ", quote)
    fragment = context.collector.fragment()
    previous = ""
    for element, outline in zip(elements, outlines, strict=True):
        fragment.add(_element(context, element, syntax, previous, routes[:8]), context.branch)
        previous = outline
    return fragment


def _element(
    context: Context, node: ast.expr, syntax: Syntax, previous: str, routes: tuple[str, ...]
) -> Word | Fragment:
    place = context.source.place(node)
    if is_string(node):
        note_route(context, node, routes)
        note_name(context, node)
        context.evaluate_children(node)
        outline = outline_of(node)
        if " " not in outline and "SGL" not in outline:
            return Word(outline, place, syntax, context.branch)
        contents = context.source.contents(node)
        return context.shell.list_element(contents, place, syntax, context.branch, previous)
    if isinstance(node, ast.Constant) and type(node.value) in (int, float):
        return Word(str(node.value), place, syntax, context.branch)
    is_spread = isinstance(node, ast.Starred)
    value = context.evaluate(node.value if isinstance(node, ast.Starred) else node)
    follows_a_flag = previous.startswith("--") and "=" not in previous
    is_a_value = follows_a_flag and not isinstance(node, ast.IfExp)
    if isinstance(value, Fragment) and not value.is_dict and (is_spread or not is_a_value):
        return value if is_spread else context.shell.as_one_argument(value, previous)
    context.pass_on(value)
    return Word(EXPANDED, place, syntax, context.branch, is_spread)


def addition(context: Context, node: ast.BinOp) -> Value:
    operands: list[ast.expr] = []
    left: ast.expr = node
    while isinstance(left, ast.BinOp) and isinstance(left.op, ast.Add):
        operands.append(left.right)
        left = left.left
    operands = [left, *reversed(operands)]
    values = [context.evaluate(operand) for operand in operands if not is_string(operand)]
    if len(values) < len(operands):
        return string(context, operands, values)
    if any(isinstance(value, InstalledVersion) for value in values):
        return InstalledVersion("other")
    if not any(isinstance(value, Fragment) for value in values):
        return None
    joined = context.collector.fragment()
    for operand, value in zip(operands, values, strict=True):
        joined.add(as_part(context, operand, value), context.branch)
    return joined


def as_part(context: Context, node: ast.expr, value: Value) -> Fragment | Word:
    """What `node` adds to a command."""
    if isinstance(value, Fragment) and not value.is_dict:
        return value
    context.pass_on(value)
    place = context.source.place(node)
    return Word(EXPANDED, place, Syntax("list"), context.branch, is_spread=True)


def appended(context: Context, node: ast.expr, value: Value) -> Fragment:
    """The right side of `+=`."""
    step = context.collector.fragment()
    step.add(as_part(context, node, value), context.branch)
    if is_string(node) and not re.match(r"\s", outline_of(node)):
        step.add(Unseen("text may be added to its last word"))
    return step
