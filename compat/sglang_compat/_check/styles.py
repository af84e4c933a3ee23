"""How each kind of file writes a name, a value and a whole item."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Callable
from typing import Any

from .._releases import Release
from .._releases.catalogue.records import implied_flag
from .._translation.argv_out import flag_words
from .._translation.flag_values import parse_values
from .model import Entry, Unknown

_PLAIN = re.compile(r"[A-Za-z_][\w./-]*")


def _quote_of(source: str, default: str = "") -> str:
    return source[0] if source[:1] in ("'", '"') else default


class Style:
    """Keyword arguments in Python. A method returns None for what the style cannot write."""

    separator = ", "
    commas = "optional"

    def name(self, name: str, release: Release) -> str | None:
        return name

    def value(self, name: str, value: Any, old: str, release: Release) -> str | None:
        """`old` is the text that it replaces, whose quotes are kept."""
        if isinstance(value, str) and re.fullmatch(r"[\w./-]*", value):
            quote = _quote_of(old, '"')
            return f"{quote}{value}{quote}"
        return repr(value)

    def item(self, name: str, value: Any, release: Release) -> str | None:
        """Empty if leaving it out says the same."""
        return f"{name}={self.value(name, value, '', release)}"

    def carries(self, entry: Entry, name: str, release: Release) -> bool:
        """Whether the entry's value, as written, means the same under the new name."""
        return True


class DictStyle(Style):
    def __init__(self, quote: str) -> None:
        self.quote = quote

    def item(self, name: str, value: Any, release: Release) -> str | None:
        return f"{self.quote}{name}{self.quote}: {self.value(name, value, self.quote, release)}"


class AssignmentStyle(Style):
    """`mapping["name"] = value`, beside which nothing can be added."""

    commas = ""

    def item(self, name: str, value: Any, release: Release) -> str | None:
        return None


class VariableStyle(AssignmentStyle):
    """`NAME=value`, outside Python."""

    def value(self, name: str, value: Any, old: str, release: Release) -> str | None:
        if not isinstance(value, str) or shlex.quote(value) != value:
            return None
        return f"{_quote_of(old)}{value}{_quote_of(old)}"


def _flag(name: str, release: Release) -> str | None:
    return next(iter(release.flags_of.get(name, ())), None)


class FlagStyle(Style):
    def __init__(
        self, quote: Callable[[str], str | None], prefix: str = "", commas: str = ""
    ) -> None:
        self.quote, self.prefix, self.commas = quote, prefix, commas
        self.separator = ", " if commas else " "

    def name(self, name: str, release: Release) -> str | None:
        flag = _flag(name, release)
        # Wrappers derive their prefixed flags from SGLang's own.
        return flag and f"--{self.prefix}{flag[2:]}"

    def value(self, name: str, value: Any, old: str, release: Release) -> str | None:
        words = None if isinstance(value, Unknown) else flag_words(name, value, release)
        if not words or len(words) != 2 or shlex.quote(words[1]) != words[1]:
            return None
        return f"{_quote_of(old)}{words[1]}{_quote_of(old)}"

    def item(self, name: str, value: Any, release: Release) -> str | None:
        if isinstance(value, Unknown):
            flag = self.name(name, release)
            return flag and f"{self.quote(flag)}{self.separator}{value.source}"
        words = flag_words(name, value, release)
        if not words:
            return None if words is None else ""
        quoted = [self.quote(word) for word in (f"--{self.prefix}{words[0][2:]}", *words[1:])]
        return None if None in quoted else self.separator.join(filter(None, quoted))

    def carries(self, entry: Entry, name: str, release: Release) -> bool:
        record = release.table("flags").get(_flag(name, release) or "", {"nargs": 0})
        if isinstance(entry.value, Unknown):
            return record.get("nargs") != 0 and record.get("parser") != "json"
        try:
            return bool(parse_values(record, entry.words) == entry.value)
        except ValueError:
            return False


def inside_string(word: str) -> str | None:
    """Within a string, only words that need no quotes can be written."""
    return word if shlex.quote(word) == word else None


def in_quotes(quote: str) -> Callable[[str], str | None]:
    return lambda word: f"{quote}{word}{quote}" if inside_string(word) else json.dumps(word)


SHELL = FlagStyle(shlex.quote)
SHELL_STRING = FlagStyle(inside_string)
PREFIXED = FlagStyle(inside_string, prefix="sglang-")


class ConfigStyle(Style):
    def __init__(self, separator: str, quote: str, underscores: bool, is_json: bool) -> None:
        self.separator, self.quote, self.underscores = separator, quote, underscores
        self.is_json = is_json
        self.commas = "strict" if "," in separator else ""

    def name(self, name: str, release: Release) -> str | None:
        key = (_flag(name, release) or implied_flag(name))[2:]
        return key.replace("-", "_") if self.underscores else key

    def value(self, name: str, value: Any, old: str, release: Release) -> str | None:
        record = release.table("flags").get(_flag(name, release) or "", {})
        if isinstance(value, list) and record.get("parser") == "json":
            value = json.dumps(value)  # SGLang would spread a list into several words
        reserved = ("on", "off", "yes", "no", "true", "false", "null", "y", "n")
        if not self.is_json and isinstance(value, str) and _PLAIN.fullmatch(value):
            quote = _quote_of(old, '"' if value.lower() in reserved else "")
            return f"{quote}{value}{quote}"
        return json.dumps(value)

    def item(self, name: str, value: Any, release: Release) -> str | None:
        key = f"{self.quote}{self.name(name, release)}{self.quote}"
        return f"{key}: {self.value(name, value, '', release)}"

    def carries(self, entry: Entry, name: str, release: Release) -> bool:
        return isinstance(entry.value, bool) or SHELL.carries(entry, name, release)
