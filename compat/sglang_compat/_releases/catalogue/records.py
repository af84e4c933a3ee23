"""What a release accepts, as the plain records that the catalogue stores.

The source reader and the live reader both end here, so they cannot describe a flag differently.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Record = dict[str, Any]
Tables = dict[str, dict[str, Record]]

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


def is_plain(value: object) -> bool:
    if type(value) is list:
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def field_record(types: Iterable[str], default: object) -> Record:
    """A default that is required, or that depends on the machine, is left out."""
    record: Record = {"type": "|".join(sorted(set(types)))}
    return {**record, "default": default} if is_plain(default) else record


def implied_field(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


def implied_flag(field: str) -> str:
    return "--" + field.replace("_", "-")


def add_argument(tables: Tables, names: Sequence[str], argument: Mapping[str, Any]) -> None:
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
        named = {"field": field} if field and field != implied_field(name) else {}
        tables["flags"][name] = {**named, **record}
        if action == "BooleanOptionalAction":
            tables["flags"]["--no-" + name[2:]] = {"field": field, "nargs": 0, "const": False}
    choices = argument.get("choices")
    if "use" not in record and is_plain(choices):
        tables["choices"].update({f"{field}={value}": {} for value in choices or ()})


def _syntax(argument: Mapping[str, Any]) -> Record:
    action = argument.get("action") or "store"
    if action in _SWITCHES or action == "BooleanOptionalAction":
        return {"nargs": 0, "const": _SWITCHES.get(action, True)}
    if action in ("store_const", "DeprecatedStoreConstAction") and not argument.get("choices"):
        return {"nargs": 0, "const": argument.get("const_value", argument.get("const"))}
    if action == "DeprecatedAction" and not argument.get("nargs"):
        return {"nargs": 0, "const": True}
    record = {key: argument[key] for key in ("nargs", "const") if argument.get(key) is not None}
    parser = _ACTION_PARSERS.get(action) or _PARSERS.get(argument.get("type") or "")
    if parser:
        record["parser"] = parser
    if action in ("append", "extend"):
        record["repeats"] = True
    return record
