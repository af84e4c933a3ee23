"""docs/reference/commands.md: each command and its flags, from the parser."""

from __future__ import annotations

import argparse
import inspect
from collections.abc import Iterator

from sglang_compat._cli import _parser

from .support import markdown_table


def text() -> str:
    parser = _parser()
    return "\n\n".join([inspect.cleandoc(parser.epilog or ""), *_commands_of(parser)])


def _commands_of(parser: argparse.ArgumentParser) -> Iterator[str]:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            summaries = {choice.dest: choice.help for choice in action._choices_actions}
            for name, command in action.choices.items():
                yield from list(_commands_of(command)) or _entry(command, summaries[name] or "")


def _entry(command: argparse.ArgumentParser, summary: str) -> Iterator[str]:
    name = command.prog.partition(" ")[2]
    yield f"## `{name}`"
    yield inspect.cleandoc(command.description or f"{summary[0].upper()}{summary[1:]}.")
    actions = [action for action in command._actions if action.dest != "help"]
    actions.sort(key=lambda action: bool(action.option_strings))
    positionals = [_spelling(action) for action in actions if not action.option_strings]
    usual = " ".join([command.prog, *positionals])
    yield f"```text\n{command.usage % {'prog': command.prog} if command.usage else usual}\n```"
    rows = [(f"`{_spelling(action)}`", _meaning(name, action)) for action in actions]
    if rows:
        escaped = [[cell.replace("|", "\\|") for cell in row] for row in rows]
        yield markdown_table(("Argument", "Meaning"), escaped)
    if command.epilog:
        yield inspect.cleandoc(command.epilog)


def _spelling(action: argparse.Action) -> str:
    if action.nargs == 0:
        return ", ".join(action.option_strings)
    value = str(action.metavar or "|".join(map(str, action.choices or [action.dest.upper()])))
    forms = {"?": f"[{value}]", "*": f"[{value} ...]", "+": f"{value} ...", "...": f"{value} ..."}
    return f"{', '.join(action.option_strings)} {forms.get(str(action.nargs), value)}".strip()


def _meaning(command: str, action: argparse.Action) -> str:
    if not action.help:
        raise SystemExit(f"`{command} {_spelling(action)}` has no help text. Write one.")
    return action.help % vars(action)
