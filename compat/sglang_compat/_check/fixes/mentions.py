"""The options, variables and releases that a program names in ways that no reader follows."""

from __future__ import annotations

import re
from collections import Counter

from ..._options.rules import setting_of
from ..facts import Flags, Keywords, Program, Variable
from ..findings import Option
from ..pins import pins_in
from ..snippets import without_comment_lines

_FLAG = re.compile(r"--[\w-]+")
_QUOTED = re.compile(r"""["'](\w+)(?=\\?["'])""")
_ATTRIBUTE = re.compile(r"\.(\w+)")
_VARIABLE = re.compile(r"[A-Z][A-Z\d_]{3,}")
_DOTTED_NAME = re.compile(r"sglang\.[\w.]+")


class Mentions:
    def __init__(self, program: Program, file_text: str) -> None:
        text = without_comment_lines(file_text[slice(*program.region)])
        self.pins = list(pins_in(text))
        self.dotted_names = set(_DOTTED_NAME.findall(text))  # as in `mock.patch("module.name")`
        self._flags, self._quoted, self._attributes, self._variables = (
            Counter(pattern.findall(text)) for pattern in (_FLAG, _QUOTED, _ATTRIBUTE, _VARIABLE)
        )
        commands = (each for each in program.all(Flags) if each.receiver != "guess")
        words = {word.place: word.text for each in commands for word in each.words}
        self._flags -= Counter(text.partition("=")[0] for text in words.values())
        items = {item.place: item for each in program.all(Keywords) for item in each.items}
        self._quoted -= Counter(item.name for item in items.values() if item.syntax.form == "dict")
        variables = {item.name_place: item.name for item, _ in program.all(Variable)}
        self.times_set = Counter(variables.values())

    def has(self, option: Option) -> bool:
        return option.typed in self._flags or option.typed in self._quoted

    def has_attribute(self, option: Option) -> bool:
        """`x=args.x` does not count."""
        return self._attributes[option.name] > option.item.place.text.endswith(f".{option.name}")

    def has_variable(self, name: str) -> bool:
        """Also under another name of the same setting, which would then be set twice."""
        others = (other for other in setting_of(name).names if other != name)
        is_selected = name.startswith("SGL_") and "SGL_" in self._variables  # as in grep ^SGL_
        is_used = is_selected or self._variables[name] > self.times_set[name]
        return is_used or any(other in self._variables for other in others)
