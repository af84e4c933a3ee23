"""The text of a flag's values, parsed as SGLang's own parser would."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence

from ..._releases import FlagRecord

_DECIMAL_SIZE = re.compile(r"(\d+)(?:\.(\d+))?([kMGT])")
_BINARY_SIZE = re.compile(r"(\d+)([KMGT])i")
_NEGATIVE_NUMBER = re.compile(r"-\d+|-\d*\.\d+")
_EXPECTED = {
    "int": "a whole number",
    "int_or_auto": "a whole number or auto",
    "size": "a whole number such as 4096, 4k or 4Ki",
    "float": "a number",
    "json": "JSON",
    "bool": "true or false",
}


def is_flag(token: str) -> bool:
    """Whether argparse takes this word for a flag rather than a value."""
    name = token.partition("=")[0]
    return (
        len(token) > 1
        and token[0] == "-"
        and " " not in name
        and not _NEGATIVE_NUMBER.fullmatch(token)
    )


def _size(text: str) -> int:
    if match := _BINARY_SIZE.fullmatch(text.strip()):
        number, unit = match.groups()
        return int(int(number) * 1024 ** ("KMGT".index(unit) + 1))
    if match := _DECIMAL_SIZE.fullmatch(text.strip()):
        whole, decimals, unit = match.groups(default="")
        digits = 3 * ("kMGT".index(unit) + 1)
        return int(whole + decimals.ljust(digits, "0")[:digits])  # a float would round
    return int(text)


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError
    return text.lower() == "true"


def _lora(text: str) -> object:
    text = text.strip()
    return json.loads(text) if text.startswith("{") and text.endswith("}") else text


_PARSERS: dict[str, Callable[[str], object]] = {
    "int": int,
    "float": float,
    "size": _size,
    "json": json.loads,
    "lora": _lora,
    "bool": _boolean,
    "int_or_auto": lambda text: None if text == "auto" else int(text),
    "str_or_none": lambda text: None if text in ("", "None") else text,
    "none_choice": lambda text: None if text == "none" else text,
}


def _count_fits(count: int, nargs: int | str | None) -> bool:
    if nargs in (None, "?"):
        return count == 1
    if nargs == "+":
        return count >= 1
    return nargs in ("*", count)


def parse_values(record: FlagRecord, texts: Sequence[str]) -> object:
    """Raises a ValueError that says what was expected, and never quotes the input."""
    nargs, parser = record.get("nargs"), record.get("parser", "")
    noun = _EXPECTED.get(parser, "a value")
    if not texts and nargs in (0, "?"):
        return record.get("const")
    if nargs == 0:
        raise ValueError("it takes no value")
    single = nargs in (None, "?")
    if not _count_fits(len(texts), nargs):
        raise ValueError(f"it takes {noun if single else 'a list'}, but got {len(texts)} values")
    try:
        values = [_PARSERS.get(parser, str)(text) for text in texts]
    except (ValueError, RecursionError):
        raise ValueError(f"it takes {noun}" + ("" if single else " for each item")) from None
    return values[0] if single else values
