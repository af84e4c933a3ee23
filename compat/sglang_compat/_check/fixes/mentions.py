"""The options, variables and releases that a program names in ways that no reader follows."""

from __future__ import annotations

import re
from collections import Counter
from functools import cache

from ..._options.rules import setting_of
from ..facts import Flags, Keywords, Program, Variable
from ..findings import Option
from ..pins import pins_in
from ..snippets import without_comment_lines

_FLAG = re.compile(r"--[\w-]+")
_QUOTED = re.compile(r"""["'](\w+)(?=\\?["'])""")
_ATTRIBUTE = re.compile(r"\.(\w+)")
_VARIABLE = re.compile(r"[A-Z][A-Z\d_]{3,}")
_EXPECTED = re.compile(r"(?i)\bexpected(_(cmd|command|args|argv|flags|env))? ?[=:] ?[\"'(\[{]")
_COMPARED_COMMAND = re.compile(r"""(?:[=!]=|" =) f?["'][^"'\n]{0,200}sglang[^"'\n]{0,200} --""")
_ASSERTION = re.compile(r'(?m)^([ \t]*)(?:\S.*[;:] *|")?assert\b.*(?:\n\1[ \t)\]}].*)*')
_COMPARISON = re.compile(r"[=!]=|swith\(|^(?!.*\bfor ).* in\s", re.MULTILINE)
# `assert size == 8` and `assert mode in ("a", "b")` show what they expect. These do not.
_EXPECTS_TEXT = re.compile(
    r"""--[a-z]|SGL|(?:[=!]=|[^"'] in\s|swith\()[\s(\[{*]*(?!len\(|True|False|None)[A-Za-z_]"""
)
_ASSERTING_HELPER = re.compile(
    r"(?i)assert(?:_?(?:not)?in\b|\w{0,12}(?:eq|call|contain|match|regex|output))"
)


class Mentions:
    def __init__(self, program: Program, file_text: str) -> None:
        text = without_comment_lines(file_text[slice(*program.region)])
        self.is_a_test = _is_a_test(text)
        self.pins = list(pins_in(text))
        self.dotted_names = set(re.findall(r"sglang\.[\w.]+", text))  # as `mock.patch` takes them
        self._found = cache(lambda pattern: Counter(pattern.findall(text)))
        commands = (each for each in program.all(Flags) if each.receiver != "guess")
        words = {word.place: word.text for each in commands for word in each.words}
        items = {item.place: item for each in program.all(Keywords) for item in each.items}
        self._followed = Counter(text.partition("=")[0] for text in words.values())
        self._followed.update(item.name for item in items.values() if item.syntax.form == "dict")
        variables = {item.name_place: item.name for item in program.all(Variable)}
        self.times_set = Counter(variables.values())

    def has(self, option: Option) -> bool:
        found = self._found(_FLAG if option.typed.startswith("--") else _QUOTED)
        return found[option.typed] > self._followed[option.typed]

    def has_attribute(self, option: Option) -> bool:
        """`x=args.x` does not count."""
        in_its_value = option.item.place.text.endswith(f".{option.name}")
        return self._found(_ATTRIBUTE)[option.name] > in_its_value

    def has_variable(self, name: str) -> bool:
        """Also under another name of the same setting, which would then be set twice."""
        found, others = self._found(_VARIABLE), set(setting_of(name).names) - {name}
        is_selected = name.startswith("SGL_") and "SGL_" in found  # as in grep ^SGL_
        return is_selected or found[name] > self.times_set[name] or any(map(found.get, others))


def _is_a_test(text: str) -> bool:
    """Whether a command or a variable in it may be an expected value."""
    if "expected" in text.lower() and _EXPECTED.search(text):
        return True
    if "assert" in text:
        if "def test" in text or "@test " in text or _ASSERTING_HELPER.search(text):
            return True
        assertions = (found[0] for found in _ASSERTION.finditer(text))
        if any(_COMPARISON.search(each) and _EXPECTS_TEXT.search(each) for each in assertions):
            return True
    return " --" in text and bool(_COMPARED_COMMAND.search(text))
