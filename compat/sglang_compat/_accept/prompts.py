"""The prompts that a draft is tried on: the user's file, or the built-in ones."""

from __future__ import annotations

import itertools
import json
import random
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .._base.errors import CompatError, refusal
from .._base.files import UnreadableError, decode
from .built_in_prompts import QUESTIONS

# More would not change the verdict, and the states of all their tokens are held in memory.
MOST_PROMPTS = 256
MOST_TOKENS = 100_000
_RANDOM_TOKENS = 32
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*\{)')
_NOT_SPACE = re.compile(r"\S")
_ROLES = ("system", "developer", "user", "assistant", "tool")
_OTHER_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "observation": "tool"}


class Prompt(NamedTuple):
    place: str  # for messages
    kind: str  # question, text, messages or input_ids
    value: Any


def read_prompts(path: str) -> list[Prompt]:
    """One more than are used, if the file has that many."""
    try:
        text = decode(Path(path).read_bytes()).content
    except (OSError, UnreadableError) as error:
        cause = getattr(error, "strerror", None) or error
        raise _invalid(f"Cannot read {path}", f"{cause}.") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    is_json = path.lower().endswith(_JSON_SUFFIXES) or _JSON_START.match(text)
    rows = _json_rows(path, text) if is_json else _lines(path, text)
    prompts = list(itertools.islice(rows, MOST_PROMPTS + 1))
    if not prompts:
        raise _invalid(path, "it has no prompts. Write one on each line.")
    for prompt in prompts:
        if re.search("[\ud800-\udfff]", json.dumps(prompt.value, ensure_ascii=False)):
            raise _invalid(prompt.place, "it is not valid UTF-8. Save the file as UTF-8.")
    return prompts


def _lines(path: str, text: str) -> Iterator[Prompt]:
    for number, line in enumerate(text.split("\n"), start=1):
        if line.strip():
            yield Prompt(f"{path}, line {number}", "question", line.strip())


def _json_rows(path: str, text: str) -> Iterator[Prompt]:
    """Of JSON Lines, or of one array."""
    end, line, counted = 0, 1, 0
    while start := _NOT_SPACE.search(text, end):
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        try:
            value, end = json.JSONDecoder().raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is nested too deeply")
            place = f"{path}, line {getattr(error, 'lineno', line)}"
            raise _invalid(place, f"it is not valid JSON: {cause}. Mend or remove it.") from None
        if isinstance(value, list):
            for number, row in enumerate(value, start=1):
                yield _prompt_in(f"{path}, line {line}, item {number}", row)
        else:
            yield _prompt_in(f"{path}, line {line}", value)


def _prompt_in(place: str, row: object) -> Prompt:
    if isinstance(row, str) and row.strip():
        return Prompt(place, "question", row)
    fields = row if isinstance(row, dict) else {}
    if ids := fields.get("input_ids"):
        if not isinstance(ids, list) or any(type(token) is not int for token in ids):
            raise _invalid(place, "input_ids must be one list of whole numbers.")
        return Prompt(place, "input_ids", ids)
    if messages := fields.get("messages") or fields.get("conversations"):
        return Prompt(place, "messages", _without_answer(place, messages))
    if isinstance(fields.get("text"), str) and fields["text"].strip():
        return Prompt(place, "text", fields["text"])
    if asked := fields.get("question") or fields.get("prompt") or fields.get("turns"):
        first = asked[0] if isinstance(asked, list) else asked  # MT-Bench has a list of questions
        return _prompt_in(place, first if isinstance(first, str) else {"messages": asked})
    raise _invalid(
        place, 'it has no prompt. Give an object with "text", "messages" or "input_ids".'
    )


def _without_answer(place: str, turns: object) -> list[dict[str, Any]]:
    """Training data ends with an answer. Here the target must write it."""
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise _invalid(place, 'messages must be a list of objects with "role" and "content".')
    messages = []
    for turn in turns:
        if "from" in turn and "value" in turn:
            turn = {"role": turn["from"], "content": turn["value"]}
        if "role" not in turn or not ("content" in turn or "tool_calls" in turn):
            raise _invalid(place, 'each message needs a "role" and a "content".')
        role = str(turn["role"]).strip().lower()
        role = _OTHER_ROLES.get(role, role)
        if role not in _ROLES:  # a template might drop the message silently
            raise _invalid(place, f"{turn['role']!r} is no role. Use one of {', '.join(_ROLES)}.")
        messages.append({**turn, "role": role})
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if not messages:
        raise _invalid(place, "its messages have nothing to answer. Add one from the user.")
    return messages


def tokenizer_of(path: str, hub: Mapping[str, object]) -> Any:
    """None if the model has none."""
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(path, **hub)
    except Exception:  # each Transformers fails in its own way, and some make an empty one
        return None
    return tokenizer if len(tokenizer) > len(tokenizer.all_special_ids) + 1 else None


def token_ids(
    prompts: list[Prompt] | None, tokenizer: Any, vocabulary: int, notes: list[str]
) -> list[list[int]]:
    """Of `prompts`, or of the built-in ones. `tokenizer` is None if the model has none."""
    if prompts is None and tokenizer is None:
        notes.append("The target has no tokenizer, so the prompts are random tokens.")
        choose = random.Random(0).choices
        return [choose(range(vocabulary), k=_RANDOM_TOKENS) for _ in QUESTIONS]
    prompts = prompts or [Prompt("A built-in prompt", "question", text) for text in QUESTIONS]
    rows: list[list[int]] = []
    for prompt in prompts:
        if len(rows) == MOST_PROMPTS or sum(map(len, rows)) >= MOST_TOKENS:
            notes.append(f"The prompts from {prompt.place} on were not needed.")
            break
        ids = _encoded(prompt, tokenizer)
        if outside := [token for token in ids if not 0 <= token < vocabulary]:
            problem = f"{outside[0]} is not one of the target's {vocabulary} tokens."
            raise _invalid(prompt.place, f"{problem} Use the target's tokenizer.")
        if ids not in rows:  # a repeat adds no evidence
            rows.append(ids)
    return rows


def _encoded(prompt: Prompt, tokenizer: Any) -> list[int]:
    place, kind, value = prompt
    if kind == "input_ids":
        return list(value)
    if tokenizer is None:
        remedy = 'Give "input_ids", or add `-- --tokenizer-path PATH`.'
        raise _invalid(place, f"it is text, and the target has no tokenizer. {remedy}")
    if kind == "messages" and not tokenizer.chat_template:
        raise _invalid(place, 'the target has no chat template for messages. Give "text".')
    if kind == "text" or not tokenizer.chat_template:
        return list(tokenizer.encode(value))
    messages = value if kind == "messages" else [{"role": "user", "content": value}]
    try:
        text = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    except Exception as error:  # a template may raise anything
        raise _invalid(place, f"the target's chat template refuses it: {error}") from None
    return list(tokenizer.encode(text, add_special_tokens=False))


def _invalid(place: str, problem: str) -> CompatError:
    return refusal("invalid", "--prompts", f"{place}: {problem}")
