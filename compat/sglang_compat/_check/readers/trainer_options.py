"""SGLang's options in the command of a trainer, which hands them on."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import pairwise

from ..._releases import catalogue
from ..branches import Branch
from ..facts import EXPANDED, Flags, Item, Keywords, OptionSet, Receiver, Syntax, Unknown, Word
from ..snippets import Place
from .vocabulary import ENGLISH

_PREFIXED = re.compile(rf"--((?:[a-z0-9]+-){{0,3}}sglang-)[a-z][\w{EXPANDED}-]*(=|$)")
_OWN_PARSER = re.compile(r"--[\w-]+-(tool-call-parser|reasoning-parser)")
_OVERRIDE = re.compile(r"\+{0,2}((?:[\w-]+\.){0,12})(\w+)=(.*)", re.DOTALL)
_KEYWORD = Syntax("keyword")
_TRAINER_MAY_ADD = "the trainer may add options, or read these itself"


def trainer_options(words: list[Word], branch: Branch, is_prose: bool) -> Iterator[OptionSet]:
    is_a_message = is_prose and any(ENGLISH.fullmatch(word.text.lower()) for word in words)
    if not is_a_message:
        yield from _prefixed_flags(words, branch)
    yield from _overrides(words, branch)
    yield from _parser_flags(words)


def _prefixed_flags(words: list[Word], branch: Branch) -> Iterator[OptionSet]:
    by_prefix: dict[str, list[Word]] = {}
    taken: list[Word] = []  # the flag that is being read, with its values
    for word in words:
        if word.text.startswith("--"):
            prefixed = _PREFIXED.match(word.text)
            taken = by_prefix.setdefault(prefixed[1], []) if prefixed else []
        taken.append(word)
    for prefix, own in by_prefix.items():
        at = words[0].place.position
        yield Flags(at, "trainer", branch, own, True, unseen=_TRAINER_MAY_ADD, prefix=prefix)


def lone_option(name: str, value: str, at: Place, receiver: Receiver, branch: Branch) -> Keywords:
    item = Item(name, value, at, None, at, _KEYWORD, branch)
    return Keywords(at.position, receiver, branch, [item], unseen="it is not a ServerArgs")


def _parser_flags(words: list[Word]) -> Iterator[OptionSet]:
    """A trainer's own `--generate-tool-call-parser NAME` usually names one of SGLang's parsers."""
    for flag, value in pairwise(words):
        own = _OWN_PARSER.fullmatch(flag.text)
        if own and "sglang-" not in flag.text:
            name = own[1].replace("-", "_")
            yield lone_option(name, value.text, value.place, "guess", value.branch)


def _overrides(words: list[Word], branch: Branch) -> Iterator[OptionSet]:
    """Hydra's `rollout.sglang.tp_size=2`, and `model.sglang_tp_size=2`."""
    by_section: dict[str, list[Item]] = {}
    for word in words:
        override = _OVERRIDE.fullmatch(word.text) if "sglang" in word.text else None
        if override is None:
            continue
        section, key, text = override.groups()
        name = key.removeprefix("sglang_")
        is_ours = "sglang" in section or (name != key and bool(section))
        if is_ours and name in catalogue.table("fields"):
            value = Unknown("...") if EXPANDED in text or "$" in text else _override_value(text)
            item = Item(name, value, word.place, word.place.find(key), None, _KEYWORD, word.branch)
            by_section.setdefault(section + key.removesuffix(name), []).append(item)
    for section, items in by_section.items():
        position, prefix = items[0].place.position, "sglang_" if section.endswith("sglang_") else ""
        yield Keywords(position, "trainer", branch, items, unseen=_TRAINER_MAY_ADD, prefix=prefix)


def _override_value(text: str) -> object:
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except (ValueError, RecursionError):
        return text
