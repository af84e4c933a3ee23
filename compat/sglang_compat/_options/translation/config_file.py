"""SGLang's `--config` files, whose keys are flags."""

from __future__ import annotations

import json
from typing import Any

from ..._base.errors import refusal
from ..._base.files import UnreadableError, json_value, read_text, yaml_documents, yaml_value
from ..._releases import FlagRecord, catalogue, implied_field, implied_flag
from .argv_in import Argument, FlagError, FlagReader


def expand(arguments: list[Argument], reader: FlagReader) -> list[Argument]:
    """The file's flags come first, so that the command line overrides them."""
    configs = [argument for argument in arguments if argument.flag == "--config"]
    if len(configs) > 1 or len(configs[0].texts) != 1:
        raise refusal("invalid", "--config", "--config takes one file, and may be given once.")
    path = configs[0].texts[0]
    try:
        entries = _load(path)
    except UnreadableError as error:
        where = f" (line {error.line})" if error.line > 1 else ""
        raise refusal("invalid", "--config", f"Cannot read {path}{where}: {error}.") from None
    from_file = [entry_argument(str(key), value, reader) for key, value in entries.items()]
    return [*filter(None, from_file), *(a for a in arguments if a is not configs[0])]


def _load(path: str) -> dict[Any, Any]:
    text = read_text(path)
    if path.lower().endswith(".json"):
        documents = [json_value(text)]
    else:
        documents = [yaml_value(node) for node in yaml_documents(text)]
    documents = [document for document in documents if document is not None] or [{}]
    if len(documents) > 1 or not isinstance(documents[0], dict):
        raise UnreadableError("it must hold one mapping from option names to values")
    return documents[0]


def entry_argument(key: str, value: Any, reader: FlagReader) -> Argument | None:
    """One key as a flag, or None if it says nothing."""
    flag = key_flag(key, reader)
    if value is None or value == []:
        return None
    try:
        readings = reader.records(reader.full_name(flag))
    except FlagError:
        readings = []
    guessed: FlagRecord = {"nargs": 0} if isinstance(value, bool) else {}
    record = readings[0][1] if readings else guessed
    if isinstance(value, bool) and record.get("nargs") == 0:
        negated = "--no-" + flag[2:]
        if value or negated in reader.source.table("flags"):
            return Argument(flag if value else negated, [])
        return None if readings or flag in catalogue.table("flags") else Argument(flag, ["false"])
    spread = isinstance(value, list) and record.get("parser") != "json"
    return Argument(flag, [_word(item) for item in (value if spread else [value])])


def key_flag(key: str, reader: FlagReader) -> str:
    """`tp_size` and `tp-size` are alike, and an option's name stands for its flag."""
    flag = implied_flag(key.strip().lstrip("-"))
    if flag in catalogue.table("flags"):
        return flag
    for release in (reader.source, reader.release):
        if implied_field(flag) in release.flags_of:
            return release.flags_of[implied_field(flag)][0]
    return flag


def _word(value: Any) -> str:
    if isinstance(value, (bool, dict, list)):
        return json.dumps(value, default=str, skipkeys=True)
    return str(value)
