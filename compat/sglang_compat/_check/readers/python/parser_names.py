"""Names of SGLang's parsers, which programs pass to it in many ways besides options."""

from __future__ import annotations

import ast

from ...facts import UNKNOWN_RECEIVER, Item, OptionSet, Receiver, Syntax
from ..vocabulary import PARSER_OPTIONS
from .context import Context
from .source import text_of


def note_parser_name(
    context: Context, name: str, node: ast.expr | None, receiver: Receiver = "guess"
) -> None:
    """`name` is the variable, parameter or keyword that gets `node`."""
    value = text_of(node)
    if node is None or value is None or not name.endswith(PARSER_OPTIONS):
        return
    option = next(option for option in PARSER_OPTIONS if name.endswith(option))
    place, lock = context.source.place(node), UNKNOWN_RECEIVER if receiver == "guess" else ""
    item = Item(option, value, place, None, place, Syntax("keyword"), context.branch, lock)
    context.collector.option_sets.append(
        OptionSet(
            place.position,
            "keywords",
            receiver,
            context.branch,
            items=(item,),
            gap="it is not a ServerArgs",
        )
    )
