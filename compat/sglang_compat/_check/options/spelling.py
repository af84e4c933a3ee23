"""How each kind of file writes a name, a value and a whole item. None is for what it cannot."""

from __future__ import annotations

import json
import re
import shlex

from ..._base.redaction import redact, show
from ..._options import flag_words
from ..._options.rules import Values, is_variable
from ..._releases import Release, implied_flag
from ..facts import Flags, Keywords, Syntax, Unknown
from ..findings import Option, Reading

_PLAIN = re.compile(r"[\w./-]+", re.ASCII)
_YAML_WORD = re.compile(r"(?!(?i:on|off|yes|no|true|false|null|y|n)$)[A-Za-z_][\w./-]*", re.ASCII)


def best_flag(name: str, release: Release) -> str | None:
    """The flag to write for an option, if the release has one."""
    return next(iter(release.flags_of.get(name, ())), None)


class Speller:
    """Writes in the manner of `model`, an option of `reading` or else a variable."""

    def __init__(self, model: Option, reading: Reading | None, release: Release) -> None:
        self._model, self._syntax, self._release = model, model.item.syntax, release
        self._set = reading.option_set if reading else None
        self._prefix = self._set.prefix if self._set else ""

    def name(self, name: str) -> str | None:
        if self._set is None or isinstance(self._set, Keywords):
            return self._prefix + name
        flag = best_flag(name, self._release)
        if flag is None:
            return None
        if isinstance(self._set, Flags):
            return f"--{self._prefix}{flag[2:]}"
        key = flag[2:].replace("-", "_") if "_" in self._model.typed else flag[2:]
        return self._prefix + key

    def value(self, name: str, value: object, quote: str = "") -> str | None:
        """`quote` is that of the value that it replaces."""
        if isinstance(value, Unknown):
            return value.source if value.is_simple else None
        if self._set is None:
            return value if isinstance(value, str) and _PLAIN.fullmatch(value) else None
        if isinstance(self._set, Flags):
            words = flag_words(name, value, self._release)
            is_one_word = words is not None and len(words) == 2 and _PLAIN.fullmatch(words[1])
            return f"{quote}{words[1]}{quote}" if words and is_one_word else None
        if self._syntax.form in ("yaml", "json"):
            return self._in_config(name, value, quote)
        if isinstance(value, str) and _PLAIN.fullmatch(value):
            quote = quote or '"'
            return f"{quote}{value}{quote}"
        return repr(value)

    def _in_config(self, name: str, value: object, quote: str) -> str | None:
        record = self._release.table("flags").get(best_flag(name, self._release) or "", {})
        if isinstance(value, list) and record.get("parser") == "json":
            value = json.dumps(value)  # SGLang would spread a list into several words
        if self._syntax.form == "yaml" and isinstance(value, str) and _YAML_WORD.fullmatch(value):
            return f"{quote}{value}{quote}"
        return json.dumps(value, default=repr)

    def item(self, name: str, value: object) -> str | None:
        """Empty if leaving it out says the same."""
        if isinstance(self._set, Flags):
            return self._flag(name, value)
        quote, key = self._syntax.quote, self.name(name)
        written = self.value(name, value, quote if self._syntax.form == "dict" else "")
        if key is None or written is None:
            return None
        if self._syntax.form in ("keyword", "variable"):
            return f"{key}={written}"
        return f"{quote}{key}{quote}: {written}"

    def _flag(self, name: str, value: object) -> str | None:
        separator = self._syntax.separator or " "
        words = flag_words(name, value, self._release)
        if not words:
            return None if words is None else ""
        return separator.join(map(self._word, [f"--{self._prefix}{words[0][2:]}", *words[1:]]))

    def _word(self, word: str) -> str:
        if self._syntax.form == "shell":
            return shlex.quote(word)
        quote = self._syntax.quote
        if _PLAIN.fullmatch(word) and (quote or word.startswith("--")):
            return f"{quote}{word}{quote}"
        return json.dumps(word)


def advice(new: Values, model: Option, reading: Reading) -> str:
    """What to write instead, for a person to read. It has no secrets."""
    option_set = reading.option_set
    if isinstance(option_set, Flags):
        model = model._replace(item=model.item._replace(syntax=Syntax("shell")))
    speller, items = Speller(model, reading, reading.release), []
    for name, value in redact(new).items():
        item = None
        if is_variable(name):
            item = f"{name}={value}"
        elif isinstance(option_set, Flags) and isinstance(value, Unknown):
            item = f"{speller.name(name) or implied_flag(name)} {value!r}"
        elif isinstance(option_set, Flags) or model.item.syntax.form in ("yaml", "json"):
            item = speller.item(name, value)
        items.append(show({option_set.prefix + name: value}) if item is None else item)
    return (" " if isinstance(option_set, Flags) else ", ").join(filter(None, items))


def advice_for_variable(new: Values) -> str:
    """What to set instead of a variable: other variables, or options."""
    return " ".join(f"{n}={v}" if is_variable(n) else show({n: v}) for n, v in redact(new).items())
