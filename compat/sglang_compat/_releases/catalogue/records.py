"""What a release accepts, as the plain records that the catalogue stores.

The source reader and the live reader both end here, so they cannot describe a flag differently.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

TableName = Literal[
    "releases", "fields", "flags", "choices", "variables", "routes", "request_fields"
]
AnyRecord = Mapping[str, object]
# "admin_if_set" needs the admin key if the server has one, and otherwise the API key. "admin"
# answers with an error on a server that has no admin key.
RequiredKey = Literal["none", "api", "admin_if_set", "admin"]


class _HasType(TypedDict):
    type: str  # the possible types, sorted and joined by "|", as in "None|int"


class FieldRecord(_HasType, total=False):
    """One keyword of `ServerArgs`, in the table `fields`."""

    default: object  # missing if the field is required, or its default depends on the machine


class FlagRecord(TypedDict, total=False):
    """One flag, in the table `flags`. An empty record is a working flag that takes one string."""

    field: str  # the option that it sets, if that is not `implied_field(flag)`
    nargs: int | str | None  # as in argparse: 0, "?", "*" or "+"
    const: object  # what it sets when it is given no value
    parser: str  # how each value is read: a key of `_PARSERS` in `flag_values.py`
    repeats: bool  # giving it again adds a value, instead of replacing the first
    use: Literal["deprecated", "ignored", "rejected"]  # missing if it simply works


class VariableRecord(TypedDict, total=False):
    """One environment variable, in the table `variables`."""

    type: str  # "bool", "int", "float" or "str"; missing unless `environ.py` declares it
    default: bool | int | float | str
    read: Literal["import", "later"]  # when SGLang first reads it; missing if nothing does
    rejected: bool  # SGLang fails at start-up if it is set


class _HasMethodsAndKey(TypedDict):
    methods: list[str]
    key: RequiredKey


class RouteRecord(_HasMethodsAndKey, total=False):
    """One HTTP route, in the table `routes`."""

    any_field: bool  # its handler reads the body itself, so it declares no fields


# One field of a request, in the table `request_fields`, under "<route> <field>". `in` marks a query
# parameter. `default` is recorded only if it is False.
RequestFieldRecord = TypedDict(
    "RequestFieldRecord", {"in": Literal["query"], "default": bool}, total=False
)


class OptionTables(TypedDict):
    """What the `ServerArgs` of one build accepts."""

    fields: dict[str, FieldRecord]
    flags: dict[str, FlagRecord]
    choices: dict[str, AnyRecord]  # the keys are "<field>=<value>", and the records are empty


class InspectedTables(OptionTables):
    declared: dict[str, VariableRecord]  # the variables in the build's `environ.py`


# Stands, in the table of variables, for `SGL_X` wherever `SGLANG_X` is declared.
OLD_PREFIX = "SGL_*"

_PARSERS = {
    "int": "int",
    "float": "float",
    "human_readable_int": "size",
    "loads": "json",
    "json_list_type": "json",
    "parse_cuda_graph_config_arg": "json",
    "nullable_str": "str_or_none",
    "_parse_strict_thinking": "bool",
    "_paged_experts_num_resident": "int_or_auto",
}
_ACTION_PARSERS = {"LoRAPathAction": "lora", "NoneChoiceAction": "none_choice"}
_SWITCHES = {"store_true": True, "store_false": False, "DeprecatedStoreTrueAction": True}


def is_plain(value: Any, containers: Container[type] = (list,)) -> bool:
    """Whether it is made of nothing but None, numbers, strings and these containers."""
    if type(value) in containers:
        items = [*value, *value.values()] if type(value) is dict else value
        return all(is_plain(item, containers) for item in items)
    return value is None or type(value) in (bool, int, float, str)


def field_record(types: Iterable[str], default: object) -> FieldRecord:
    record: FieldRecord = {"type": "|".join(sorted(set(types)))}
    if is_plain(default):
        record["default"] = default
    return record


def implied_field(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


def implied_flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def add_argument(tables: OptionTables, names: Sequence[str], argument: Mapping[str, Any]) -> None:
    """Record one argparse argument, given its keywords with `action` and `type` as names."""
    fields = tables["fields"]
    # Old releases copy `tensor_parallel_size` to `tp_size` after parsing.
    candidates = [argument.get("dest") or implied_field(names[0]), *map(implied_field, names)]
    field = next((name for name in candidates if name in fields), None)
    action = argument.get("action")
    record = _syntax(argument)
    if action == "DeprecatedAction":
        record["use"] = "rejected" if argument.get("error_message") else "ignored"
    elif field is None:
        record["use"] = "ignored"
    elif str(action).startswith("Deprecated"):
        record["use"] = "deprecated"
    for name in names:
        named: FlagRecord = {"field": field} if field and field != implied_field(name) else {}
        tables["flags"][name] = {**named, **record}
        if action == "BooleanOptionalAction":
            negated: FlagRecord = {"field": field} if field else {"use": "ignored"}
            tables["flags"]["--no-" + name[2:]] = {**negated, "nargs": 0, "const": False}
    choices = argument.get("choices")
    if "use" not in record and is_plain(choices):
        tables["choices"].update({f"{field}={value}": {} for value in choices or ()})


def _syntax(argument: Mapping[str, Any]) -> FlagRecord:
    action = argument.get("action") or "store"
    if action in _SWITCHES or action == "BooleanOptionalAction":
        return {"nargs": 0, "const": _SWITCHES.get(action, True)}
    if action in ("store_const", "DeprecatedStoreConstAction") and not argument.get("choices"):
        return {"nargs": 0, "const": argument.get("const_value", argument.get("const"))}
    if action == "DeprecatedAction" and argument.get("nargs", 0) == 0:  # None means one value
        return {"nargs": 0, "const": True}
    record: FlagRecord = {}
    if argument.get("nargs") is not None:
        record["nargs"] = argument["nargs"]
    if argument.get("const") is not None:
        record["const"] = argument["const"]
    parser = _ACTION_PARSERS.get(action) or _PARSERS.get(argument.get("type") or "")
    if parser:
        record["parser"] = parser
    if action in ("append", "extend"):
        record["repeats"] = True
    return record
