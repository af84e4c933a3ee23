"""The tables of docs/rules.md, from the rules and the catalogue."""

from __future__ import annotations

from collections.abc import Iterator

from sglang_compat._options.rules import SETTINGS
from sglang_compat._options.rules.setting import Setting, is_variable
from sglang_compat._options.rules.single_value import SingleValue
from sglang_compat._options.rules.spellings import Choice, Inverted, Milliseconds, Spelling, Switch
from sglang_compat._releases import catalogue
from sglang_compat._releases.named import every_release


def _works_on(setting: Setting, name: str) -> list[str]:
    if isinstance(setting, SingleValue):
        return [r.basis for r in every_release() if setting.spellings[name].works_on(r)]
    return catalogue.readers(name) if is_variable(name) else catalogue.releases_with("fields", name)


def _names(setting: Setting) -> Iterator[str]:
    for name in setting.names:
        releases = catalogue.spans(_works_on(setting, name))
        if releases or not name.startswith("SGL_"):
            yield f"`{name}` ({releases or 'no release reads it'})"


def _notes(spelling: Spelling) -> Iterator[str]:
    if isinstance(spelling, Switch) and spelling.on is not True:
        yield f"`{spelling.name}` selects `{spelling.on}`"
    if isinstance(spelling, (Inverted, Milliseconds)):
        yield f"`{spelling.name}` is {'inverted' if isinstance(spelling, Inverted) else 'in ms'}"
    if isinstance(spelling, Choice):
        for old, new in spelling.successors.items():
            inexact = " (inexact)" if old in spelling.approximate else ""
            yield f"`{old}` became `{new}`{inexact}"
        yield from (f"`{value}`: {reason}" for value, reason in spelling.removed.items())
    if spelling.inexact:
        yield f"inexact: {spelling.inexact}"


def _row(setting: Setting) -> str:
    notes = [setting.summary]
    if isinstance(setting, SingleValue):
        own = (s for name, s in setting.spellings.items() if not name.startswith("SGL_"))
        notes += [note for spelling in own for note in _notes(spelling)]
        if setting.no_op:
            notes.append("dropped on releases that lack it")
    return f"| {'<br>'.join(_names(setting))} | {'; '.join(filter(None, notes))} |"


def tables() -> str:
    lines = []
    for title, variables in (("Options", False), ("Variables", True)):
        chosen = [s for s in SETTINGS if all(map(is_variable, s.names)) == variables]
        lines += [f"## {title}", "", "| Names of one setting (releases) | Notes |", "|---|---|"]
        lines += [*map(_row, chosen), ""]
    return "\n".join(lines).rstrip()
