"""The attributes that SGLang sets on the objects that trainers use most.

The symbol table has only what a class statement declares. `python -m matrix add` writes this one.
"""

from __future__ import annotations

import json
import os
from functools import cache

from . import catalogue

PATH = os.path.join(catalogue.FOLDER, "instance_attributes.json")
# By class and attribute, the releases in which it appears and disappears, in turns.
Table = dict[str, dict[str, list[str]]]


@cache
def table() -> Table:
    with open(PATH, "rb") as file:
        loaded: Table = json.load(file)
    return loaded


def releases_that_set(class_name: str, attribute: str) -> list[str] | None:
    """None for a class that the table does not have."""
    if class_name not in table():
        return None
    return catalogue.between_turns(table()[class_name].get(attribute, ()))
