"""SGLang's options in the command of a trainer, which hands them on."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import pairwise

from ..._releases import catalogue
from ..branches import Branch
from ..facts import (
    EXPANDED,
    TRAINERS_CONFIG,
    UNKNOWN_RECEIVER,
    Flags,
    Item,
    Keywords,
    OptionSet,
    Syntax,
    Unknown,
    Word,
)
from .vocabulary import ENGLISH

_PREFIXED = re.compile(rf"--((?:[a-z0-9]+-){{0,3}}sglang-)[a-z][\w{EXPANDED}-]*(=|$)")
_OWN_PARSER = re.compile(r"--[\w-]+-(tool-call-parser|reasoning-parser)")
_OVERRIDE = re.compile(r"\+{0,2}((?:[\w-]+\.){0,12})(\w+)=(.*)", re.DOTALL)
_TRAINER_MAY_ADD = "the trainer may add options, or read these itself"


def trainer_options(words: list[Word], branch: Branch, *, is_prose: bool) -> Iterator[OptionSet]:
    is_a_message = is_prose and any(ENGLISH.fullmatch(word.text.lower()) for word in words)
    if not is_a_message:
        yield from _prefixed_flags(words, branch)
    yield from _overrides(words, branch)
    yield from _parser_flags(words, branch)


def _prefixed_flags(words: list[Word], branch: Branch) -> Iterator[OptionSet]:
    by_prefix: dict[str, list[Word]] = {}
    taken: list[Word] = []  # the flag that is being read, with its values
    for word in words:
        if word.text.startswith("--"):
            prefixed = _PREFIXED.match(word.text)
            taken = by_prefix.setdefault(prefixed[1], []) if prefixed else []
        taken.append(word)
    for prefix, own in by_prefix.items():
        yield Flags(
            words[0].place.position,
            "trainer",
            branch,
            own,
            unseen=_TRAINER_MAY_ADD,
            prefix=prefix,
            is_prose=True,
        )


def _parser_flags(words: list[Word], branch: Branch) -> Iterator[OptionSet]:
    """A trainer's own `--generate-tool-call-parser NAME` usually names one of SGLang's parsers."""
    for flag, value in pairwise(words):
        own = _OWN_PARSER.fullmatch(flag.text)
        if own and "sglang-" not in flag.text:
            name = own[1].replace("-", "_")
            item = Item(name, value.text, value.place, None, None, value.syntax, value.branch)
            items = [item._replace(objection=UNKNOWN_RECEIVER)]
            yield Keywords(flag.place.position, "guess", branch, items, unseen=UNKNOWN_RECEIVER)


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
            item = Item(
                name,
                value,
                word.place,
                word.place.find(key),
                None,
                Syntax("keyword"),
                word.branch,
                TRAINERS_CONFIG,
            )
            by_section.setdefault(section + key.removesuffix(name), []).append(item)
    for section, items in by_section.items():
        yield Keywords(
            items[0].place.position,
            "trainer",
            branch,
            items,
            unseen=_TRAINER_MAY_ADD,
            prefix="sglang_" if section.endswith("sglang_") else "",
        )


def _override_value(text: str) -> object:
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except (ValueError, RecursionError):
        return text
