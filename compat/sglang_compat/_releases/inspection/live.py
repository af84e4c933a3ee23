"""Reads an imported `ServerArgs`, in this process or in a subprocess."""

from __future__ import annotations

import argparse
import dataclasses
import importlib
import json
import os
import subprocess
import sys
import types
import typing
from typing import Any

from ..._base.errors import refusal
from ..catalogue.records import OptionTables, add_argument, field_record

_MARK = "sglang-compat tables: "
_ACTIONS = {
    "_StoreTrueAction": "store_true",
    "_StoreFalseAction": "store_false",
    "_StoreConstAction": "store_const",
    "_AppendAction": "append",
    "_ExtendAction": "extend",
}


def read_class(server_args: object) -> OptionTables:
    try:
        hints = typing.get_type_hints(server_args)
    except (NameError, TypeError):  # an annotation names something imported for type checkers only
        hints = {}
    fields = {
        name: field_record(_types(hints.get(name, object)), default)
        for name, default in _defaults(server_args).items()
    }
    tables: OptionTables = {"fields": fields, "flags": {}, "choices": {}}
    if not hasattr(server_args, "add_cli_args"):
        return tables
    parser = argparse.ArgumentParser(add_help=False)
    server_args.add_cli_args(parser)
    for action in parser._actions:
        kind = type(action).__name__
        argument = {
            **vars(action),
            "action": _ACTIONS.get(kind, kind),
            "type": getattr(action.type, "__name__", None),
            "choices": list(action.choices or ()),
        }
        negated = isinstance(action, argparse.BooleanOptionalAction)
        names = [n for n in action.option_strings if not (negated and n.startswith("--no-"))]
        if names:
            add_argument(tables, names, argument)
    return tables


def _defaults(server_args: object) -> dict[str, object]:
    if dataclasses.is_dataclass(server_args):
        fields: Any = [field for field in dataclasses.fields(server_args) if field.init]
    else:
        fields = importlib.import_module("msgspec.structs").fields(server_args)
    return {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in fields
    }


def _types(hint: object) -> list[str]:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return [kind for argument in arguments for kind in _types(argument)]
    if origin is typing.Literal:
        return [kind for value in arguments for kind in _types(type(value))]
    if origin is list and arguments == (int,):
        return ["list[int]"]
    name = getattr(origin or hint, "__name__", "").replace("NoneType", "None")
    if name in ("tuple", "set", "Sequence"):
        return ["list"]
    return [name if name in ("None", "bool", "int", "float", "str", "list", "dict") else "object"]


def ask_subprocess() -> OptionTables:
    """For a `ServerArgs` that only running it reveals. This process stays free of SGLang."""
    program = f"import importlib; importlib.import_module({__name__!r}).print_tables()"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(p or os.curdir for p in sys.path)}
    result = subprocess.run(
        [sys.executable, "-c", program],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    _, mark, rest = result.stdout.partition(_MARK)
    if not mark:
        cause = (result.stderr.strip().splitlines() or ["no output"])[-1]
        raise refusal(
            "unsupported",
            "release",
            f"Cannot read or import the installed SGLang ({cause}). "
            "Reinstall it, or pass a release, as in release='0.5.9'.",
        )
    tables: OptionTables = json.loads(rest.splitlines()[0])
    return tables


def print_tables() -> None:
    server_args = importlib.import_module("sglang.srt.server_args").ServerArgs
    print(_MARK + json.dumps(read_class(server_args)))
