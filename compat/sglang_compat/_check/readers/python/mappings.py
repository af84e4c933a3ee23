"""Dicts and keywords, which may be options or environment variables."""

from __future__ import annotations

import ast

from ...._options.rules import is_sglang_variable
from ...facts import Item, Receiver, Syntax, Unknown
from ...snippets import Place
from ..fragments import COMPUTED_KEY, Fragment, Unseen
from ..option_sets import lone_option
from ..variables import variable
from ..vocabulary import PARSER_OPTIONS
from .context import Context, Value
from .source import text_of

_KEYWORD = Syntax("keyword", "comma", ", ")
_NOT_AN_ENVIRONMENT = "nothing here shows that this is an environment"


def is_environment(name: str) -> bool:
    return "env" in name.lower()


def literal(context: Context, node: ast.Dict, hint: str) -> Fragment:
    mapping = context.collector.fragment(hint, is_dict=True)
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            merge(context, mapping, value, hint)
        elif text_of(key) is None:
            context.pass_on(context.without_routes().evaluate(key), context.evaluate(value))
            mapping.add(COMPUTED_KEY)
        else:
            mapping.add(keyed_item(context, key, value, hint, in_a_dict=True))
    return mapping


def merge(
    context: Context, mapping: Fragment, node: ast.expr, hint: str, *, overrides: bool = True
) -> None:
    """Adds `**node`."""
    value = context.evaluate(node, hint)
    if isinstance(value, Fragment) and value.is_dict:
        mapping.add_step(value, context.branch)
    else:
        context.pass_on(value)
        mapping.add_step(Unseen("**... may add options", may_override=overrides), context.branch)


def add_keywords(
    context: Context, mapping: Fragment, keywords: list[ast.keyword], hint: str, overrides: bool
) -> None:
    for keyword in keywords:
        if keyword.arg is None:
            merge(context, mapping, keyword.value, hint, overrides=overrides)
            continue
        place = context.source.place(keyword)
        _evaluate_value(context, keyword.arg, keyword.value, place)
        name = place._replace(end=place.start + len(keyword.arg))
        value = context.source.literal(keyword.value)
        value_place = context.source.place(keyword.value)
        item = Item(keyword.arg, value, place, name, value_place, _KEYWORD, context.branch)
        mapping.add_step(item, context.branch)
        _note_variable(context, item, hint)


def keyed_item(
    context: Context, key: ast.expr, value: ast.expr, hint: str, in_a_dict: bool = False
) -> Item:
    """`"name": value` in a dict, or else `mapping["name"] = value` and its like."""
    name, source = text_of(key) or "", context.source
    key_place, value_place = source.place(key), source.place(value)
    place = key_place.through(value_place) or key_place
    _evaluate_value(context, name, value, place)
    is_bracketed = "(" in source.snippet.text[key_place.end : value_place.start]
    syntax = Syntax("dict", quote=key_place.text[-1])
    if in_a_dict and not is_bracketed:
        syntax = syntax._replace(between="comma", separator=", ")
    known = source.literal(value)
    item = Item(name, known, place, key_place.find(name), value_place, syntax, context.branch)
    if in_a_dict or is_environment(hint):
        _note_variable(context, item, hint)
    return item


def _evaluate_value(context: Context, name: str, node: ast.expr, item: Place) -> None:
    value = context.evaluate(node, name)
    context.pass_on(value)
    if name == "sampling_params" and isinstance(value, Fragment):
        context.sampling_params[item] = value


def _note_variable(context: Context, item: Item, hint: str) -> None:
    if not is_sglang_variable(item.name) or not item.name_place or not item.value_place:
        return
    if item.value is None or (isinstance(item.value, str) and is_sglang_variable(item.value)):
        return  # a table of names
    text = None if isinstance(item.value, Unknown) else str(item.value)
    objection = "" if is_environment(hint) else _NOT_AN_ENVIRONMENT
    if text is not None and not isinstance(item.value, str):
        objection = "its value is not a string"
    found = variable(item.name_place, item.value_place, text, item.branch)
    syntax = Syntax("variable", item.syntax.between)
    context.note(found._replace(place=item.place, syntax=syntax, objection=objection))


def from_arguments(context: Context, owner: Fragment | None, call: ast.Call, hint: str) -> Value:
    """For `dict(...)` and `update(...)`, which take mappings and keywords."""
    mapping = owner or context.collector.fragment(hint, is_dict=True)
    for argument in call.args:
        merge(context, mapping, argument, hint)
    add_keywords(context, mapping, call.keywords, hint, overrides=True)
    return mapping


def remove(context: Context, mapping: Value, key: ast.expr) -> None:
    """For `pop` and `del`."""
    context.pass_on(context.evaluate(key))
    if isinstance(mapping, Fragment):
        mapping.add(Unseen("an item is removed from it", may_override=True, removes=text_of(key)))


def note_parser_name(
    context: Context, name: str, node: ast.expr | None, receiver: Receiver = "guess"
) -> None:
    """`name` is the variable, parameter or keyword that gets `node`."""
    value = text_of(node)
    if node is None or value is None or not name.endswith(PARSER_OPTIONS):
        return
    option = next(option for option in PARSER_OPTIONS if name.endswith(option))
    context.note(lone_option(option, value, context.source.place(node), receiver, context.branch))
