"""Checks a value's type before any rule sees it, and copies it so that inputs stay untouched."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from ..._releases import Release, catalogue
from ..rules import RULES
from ..rules.formats import JsonText
from ..rules.setting import RefusedError

_WORDS = {
    "bool": "True or False",
    "int": "a whole number",
    "float": "a number",
    "str": "a string",
    "list": "a list",
    "list[int]": "a list of whole numbers",
    "dict": "a dict",
}
_SCALARS = {bool: "bool", int: "int", float: "float", str: "str"}
_MAX_DEPTH = 50


@lru_cache(maxsize=4096)
def types_of(name: str, release: Release) -> frozenset[str]:
    """Every type that `name` has had. Empty if no release has the option."""
    declared = [record["type"] for record in catalogue.history("fields", name)]
    declared += [release.fields[name].type] if name in release else []
    types = {kind for union in declared for kind in union.split("|")}
    if name == "dtype":
        types.add("object")  # its rule checks it
    if name == "model_loader_extra_config" or isinstance(RULES.get(name), JsonText):
        types.add("dict")
    return frozenset(types)


def checked(name: str, value: object, types: frozenset[str]) -> object:
    if value is None or _SCALARS.get(type(value)) in types:
        return value
    kind = type(value).__name__
    try:
        value = plain_copy(value)
    except Exception as error:  # a lazy container, such as OmegaConf's, may raise anything
        reason = f"its value cannot be read ({type(error).__name__})"
        raise RefusedError("invalid", [name], reason) from None
    if "object" in types or any(_fits(value, wanted) for wanted in types):
        return value
    if "str" in types and isinstance(value, os.PathLike):
        return os.fsdecode(value)
    expected = " or ".join(word for wanted, word in _WORDS.items() if wanted in types)
    raise RefusedError("invalid", [name], f"expected {expected}, got {kind}")


def plain_copy(value: object) -> object:
    """New built-in containers, around the same objects."""
    return _plain(value, _MAX_DEPTH)


def _fits(value: Any, wanted: str) -> bool:
    if wanted == "bool":
        return isinstance(value, int) and value in (0, 1)
    if wanted in ("int", "float"):
        numbers = int if wanted == "int" else (int, float)
        return isinstance(value, numbers) and not isinstance(value, bool)
    if wanted == "list[int]":
        return _fits(value, "list") and all(_fits(item, "int") for item in value)
    containers: dict[str, Any] = {"str": str, "dict": dict, "list": (list, tuple, set)}
    return isinstance(value, containers.get(wanted, ()))


def _plain(value: Any, depth: int) -> object:
    if depth == 0:
        raise RecursionError
    if isinstance(value, (str, bytes, bytearray, int, float)):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(value[key], depth - 1) for key in value}
    if isinstance(value, Sequence):
        items = [_plain(item, depth - 1) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, set):
        return set(value)
    if type(value).__module__ == "numpy":
        return value.tolist()
    return operator.index(value) if hasattr(type(value), "__index__") else value
