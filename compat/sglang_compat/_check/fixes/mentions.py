"""The options, variables and releases that a program names in ways that no reader follows."""

from __future__ import annotations

import re
from collections import Counter
from functools import cached_property

from ..._options.rules import setting_of
from ..facts import Flags, Keywords, Program, Variable
from ..findings import Option
from ..pins import Pin, pins_in
from ..snippets import without_comment_lines

_FLAG = re.compile(r"--[\w-]+")
_QUOTED = re.compile(r"""["'](\w+)(?=\\?["'])""")
_ATTRIBUTE = re.compile(r"\.(\w+)")
_DOTTED_NAME = re.compile(r"sglang\.[\w.]+")
_VARIABLE = re.compile(r"[A-Z][A-Z\d_]{3,}")


class Mentions:
    def __init__(self, program: Program, file_text: str) -> None:
        self._program = program
        self._text = without_comment_lines(file_text[slice(*program.region)])

    @cached_property
    def _flags(self) -> Counter[str]:
        followed = (each for each in self._program.all(Flags) if each.receiver != "guess")
        words = {word.place: word.text for each in followed for word in each.words}
        return Counter(_FLAG.findall(self._text)) - Counter(
            text.partition("=")[0] for text in words.values()
        )

    @cached_property
    def _keys(self) -> Counter[str]:
        items = {item.place: item for each in self._program.all(Keywords) for item in each.items}
        followed = Counter(item.name for item in items.values() if item.syntax.form == "dict")
        return Counter(_QUOTED.findall(self._text)) - followed

    @cached_property
    def _attributes(self) -> Counter[str]:
        return Counter(_ATTRIBUTE.findall(self._text))

    @cached_property
    def _variables(self) -> Counter[str]:
        return Counter(_VARIABLE.findall(self._text))

    @cached_property
    def _set_variables(self) -> Counter[str]:
        names = {
            item.name_place or item.place: item.name for item, _ in self._program.all(Variable)
        }
        return Counter(names.values())

    def has_flag(self, option: Option) -> bool:
        return option.typed in self._flags

    def has_key(self, option: Option) -> bool:
        return option.typed in self._keys

    def has_attribute(self, option: Option) -> bool:
        """`x=args.x` does not count."""
        in_its_value = option.item.place.text.endswith(f".{option.name}")
        return self._attributes[option.name] > in_its_value

    def has_variable(self, name: str) -> bool:
        """Also under another name of the same setting, which would then be set twice."""
        others = (other for other in setting_of(name).names if other != name)
        is_selected = name.startswith("SGL_") and "SGL_" in self._variables  # as in grep ^SGL_
        is_used = is_selected or self._variables[name] > self._set_variables[name]
        return is_used or any(other in self._variables for other in others)

    @cached_property
    def _dotted_names(self) -> set[str]:
        return set(_DOTTED_NAME.findall(self._text))

    def has_dotted_name(self, path: str) -> bool:
        """As in `mock.patch("module.name")`."""
        return path in self._dotted_names

    @cached_property
    def pins(self) -> list[Pin]:
        return list(pins_in(self._text))

    def times_set(self, name: str) -> int:
        return self._set_variables[name]
