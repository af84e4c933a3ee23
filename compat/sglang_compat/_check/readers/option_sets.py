"""Finds the sets of SGLang's options in the commands and dicts that a program uses."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from ..._options import split
from ..._releases import catalogue
from ..branches import Block, Branch
from ..facts import (
    EXPANDED,
    UNKNOWN_RECEIVER,
    ConfigUse,
    Fact,
    Flags,
    Import,
    Item,
    Keywords,
    OptionSet,
    Receiver,
    Syntax,
    TranslatesVariables,
    Unknown,
    Word,
)
from ..snippets import Place
from .fragments import END_OF_COMMAND, Piece, Unseen, Use, mark_used_by_other_code
from .vocabulary import ENGLISH, Launch, find_launch, is_option, look_like_options

_HARMLESS_BESIDE_A_CONFIG = ("--config", "--model", "--model-path", "--host", "--port")
SHARED = "another program or other code uses it too"
_PREFIXED = re.compile(rf"--((?:[a-z0-9]+-){{0,3}}sglang-)[a-z][\w{EXPANDED}-]*(=|$)")
_OWN_PARSER = re.compile(r"--[\w-]+-(tool-call-parser|reasoning-parser)")
_OVERRIDE = re.compile(r"\+{0,2}((?:[\w-]+\.){0,12})(\w+)=(.*)", re.DOTALL)
_KEYWORD = Syntax("keyword")
_TRAINER_MAY_ADD = "the trainer may add options, or read these itself"


class _Command(NamedTuple):
    use: Use
    pieces: list[Piece]
    launch: Launch | None

    @property
    def reaches_sglang(self) -> bool:
        if self.launch:
            return self.launch.kind in ("sglang", "tool")
        return self.use.receiver is not None


def sort_into_sets(uses: list[Use]) -> Iterator[Fact]:
    commands = [command for use in uses for command in _commands(use)]
    owners = {piece.owner for command in commands for piece in command.pieces}
    mark_used_by_other_code([owner for owner in owners if owner.is_used_by_other_code])
    ours: set[Place] = set()  # the words and keys that reach SGLang
    theirs: set[Place] = set()  # those that reach anything else
    for command in commands:
        places = ours if command.reaches_sglang or command.use.is_translated else theirs
        places.update(part.place for part, _ in command.pieces if isinstance(part, (Word, Item)))
    for command in commands:
        if command.use.is_translated:
            continue
        if command.use.fragment.is_dict:
            yield from _keywords(command, ours, theirs)
        elif command.launch or command.use.receiver:
            yield from _launch(command, theirs)
        else:
            yield from _of_a_trainer(_words(command), command.use.branch, _is_prose(command))
            yield from _loose_flags(command, ours)


def _commands(use: Use) -> Iterator[_Command]:
    groups: list[list[Piece]] = [[]]
    for piece in use.fragment.flattened(use.branch):
        if piece.part is END_OF_COMMAND:
            groups.append([])
        else:
            groups[-1].append(piece)
    # What is unseen beside a text of several commands may belong to any of them.
    reasons = [piece for group in groups for piece in group if isinstance(piece.part, Unseen)]
    for pieces in groups:
        texts = [piece.part.text for piece in pieces if isinstance(piece.part, Word)]
        yield _Command(use, [*pieces, *reasons[:1]], find_launch(texts))


def _unseen(command: _Command) -> str:
    reasons = (piece.part.reason for piece in command.pieces if isinstance(piece.part, Unseen))
    return next(reasons, command.use.unseen)


def _words(command: _Command) -> list[Word]:
    return [piece.part for piece in command.pieces if isinstance(piece.part, Word)]


def _is_prose(command: _Command) -> bool:
    return any(piece.owner.is_prose for piece in command.pieces)


def _launch(command: _Command, theirs: set[Place]) -> Iterator[Fact]:
    launch, use = command.launch, command.use
    pieces = [(part, owner) for part, owner in command.pieces if isinstance(part, Word)]
    if not pieces:
        return
    position = pieces[0][0].place.position
    launcher = None
    launched_in: set[Block] = set()
    if launch:
        named, launcher = pieces[launch.name_at]
        pieces, launched_in = pieces[launch.name_at + 1 :], set(named.branch)
        if launch.kind == "library":
            yield TranslatesVariables()
        if launch.module.startswith("sglang."):
            at = named.place.position
            yield Import(launch.module, "", at, named.branch, position, None, "exits")
    if not command.reaches_sglang:
        return
    unseen = _unseen(command) or (launch.unseen if launch else "")
    prose = [word for word, _ in pieces] if _is_prose(command) else []
    for end, (previous, word) in enumerate(pairwise(prose), start=1):
        if ENGLISH.fullmatch(word.text) and not previous.text.startswith("--"):
            pieces, unseen = pieces[:end], "it is a part of a sentence"
            break
    # Words that are written with the launcher can reach no other program.
    words = []
    for word, owner in pieces:
        is_shared = owner.is_used_by_other_code or (owner is not launcher and word.place in theirs)
        words.append(word._replace(objection=SHARED) if is_shared else word)
    if doubtful := [word for word in words if not launched_in.issubset(word.branch)]:
        yield _guess(doubtful, use.branch)
        words = [word for word in words if launched_in.issubset(word.branch)]
        unseen = unseen or "the program that it starts depends on a condition"
    receiver = "tool" if launch and launch.kind == "tool" else use.receiver or "sglang"
    yield Flags(position, receiver, use.branch, words, _is_prose(command), unseen=unseen)
    arguments = split([word.text for word in words])
    has_others = bool(unseen) or any(
        each.flag not in _HARMLESS_BESIDE_A_CONFIG or len(each.texts) != 1 for each in arguments
    )
    for argument in arguments:
        if argument.flag == "--config" and argument.texts:
            yield ConfigUse(argument.texts[0], use.branch, receiver == "sglang", has_others)


def _loose_flags(command: _Command, ours: set[Place]) -> Iterator[Fact]:
    """SGLang's flags in an array or list on their own, or for a program that may hand them on."""
    words = [word for word in _words(command) if word.place not in ours]
    flags = [word.text.partition("=")[0] for word in words if word.text.startswith("--")]
    program = " ".join(word.text for word in words).partition("--")[0]
    is_a_wrapper = "--model-path" in flags or "sglang" in program.lower()
    if (is_a_wrapper if program else all(map(is_option, flags))) and look_like_options(flags):
        yield _guess(words, command.use.branch)


def _guess(words: list[Word], branch: Branch) -> Flags:
    position = words[0].place.position
    return Flags(position, "guess", branch, words, unseen=UNKNOWN_RECEIVER, is_prose=True)


def _keywords(command: _Command, ours: set[Place], theirs: set[Place]) -> Iterator[Fact]:
    use = command.use
    removed = {part.removes for part, _ in command.pieces if isinstance(part, Unseen)}
    keys = ((part, owner) for part, owner in command.pieces if isinstance(part, Item))
    pieces = [(item, owner) for item, owner in keys if item.name not in removed]
    if use.call:
        # A dict that takes in unseen keys may get the old name back, beside the new one.
        is_open = any(isinstance(part, Unseen) and part.may_override for part, _ in command.pieces)
        items = []
        for item, owner in pieces:
            is_shared = is_open or owner.is_used_by_other_code or item.place in theirs
            is_protected = is_shared and owner is not use.fragment
            items.append(item._replace(objection=SHARED) if is_protected else item)
        yield replace(use.call, items=items, unseen=_unseen(command), has_computed_keys=is_open)
        return
    loose = [item for item, _ in pieces if item.place not in ours]
    is_hinted = bool(re.search("sglang|server_args|engine_kwargs", use.fragment.name.lower()))
    if (len(loose) > 2 or is_hinted) and look_like_options([item.name for item in loose]):
        yield Keywords(loose[0].place.position, "guess", use.branch, loose, unseen=UNKNOWN_RECEIVER)


def _of_a_trainer(words: list[Word], branch: Branch, is_prose: bool) -> Iterator[OptionSet]:
    """A trainer takes SGLang's options in forms of its own, and hands them on."""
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
