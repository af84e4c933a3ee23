"""The prompts that a draft is tried on: the user's file, or the built-in ones."""

from __future__ import annotations

import itertools
import random
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from .._base.errors import CompatError, refusal
from .._base.files import UnreadableError, decode
from .._capture.offline.rows import Data
from .._capture.offline.tokenizing import kind_of, tokenize_row
from .built_in_prompts import QUESTIONS

# More would not change the verdict, and the states of all their tokens are held in memory.
MOST_PROMPTS = 256
MOST_TOKENS = 100_000
_RANDOM_TOKENS = 32
_JSON_NAME = re.compile(r"\.(json|jsonl|ndjson)(\.gz)?$", re.IGNORECASE)
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[{"])')


class Prompt(NamedTuple):
    place: str  # for messages
    row: Any  # a question, or a row of a data set


def read_prompts(path: str) -> list[Prompt]:
    """One more than are used, if the file has that many."""
    rows = _json_rows(path) if _JSON_NAME.search(path) else _lines(path)
    prompts = list(itertools.islice(rows, MOST_PROMPTS + 1))
    if not prompts:
        raise _invalid(path, "It has no prompts. Write one on each line.")
    return prompts


def _lines(path: str) -> Iterator[Prompt]:
    try:
        text = decode(Path(path).read_bytes()).content
    except (OSError, UnreadableError) as error:
        cause = getattr(error, "strerror", None) or error
        raise _invalid(f"Cannot read {path}", f"{cause}.") from None
    if _JSON_START.match(text):
        raise _invalid(path, "It holds JSON. Give it a name that ends with .jsonl or .json.")
    for number, line in enumerate(re.split("\r\n?|\n", text), start=1):
        if line.strip():
            yield Prompt(f"{path}, line {number}", line.strip())


def _json_rows(path: str) -> Iterator[Prompt]:
    for row in Data(path):
        if row.problem:
            raise _invalid(f"{path}, {row.place}", f"{row.problem} Mend or remove it.")
        yield Prompt(f"{path}, {row.place}", row.value)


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
    rows: list[list[int]] = []
    for place, row in prompts or [Prompt("A built-in prompt", text) for text in QUESTIONS]:
        if len(rows) == MOST_PROMPTS or sum(map(len, rows)) >= MOST_TOKENS:
            notes.append(f"The prompts from {place} on were not needed.")
            break
        try:
            ids = _encoded(row, tokenizer)
        except CompatError as error:
            raise _invalid(place, str(error)) from None
        if outside := [token for token in ids if not 0 <= token < vocabulary]:
            problem = f"{outside[0]} is not one of the target's {vocabulary} tokens."
            raise _invalid(place, f"{problem} Use the target's tokenizer.")
        if ids not in rows:  # a repeat adds no evidence
            rows.append(ids)
    return rows


def _encoded(given: Any, tokenizer: Any) -> list[int]:
    has_template = tokenizer is not None and bool(tokenizer.chat_template)
    row = _as_training_row(given, has_template)
    kind = kind_of(row)
    if kind != "input_ids" and tokenizer is None:
        remedy = 'Give "input_ids", or add `-- --tokenizer-path PATH`.'
        raise CompatError(f"It is text, and the target has no tokenizer. {remedy}")
    if kind not in ("input_ids", "text") and not has_template:
        raise CompatError('The target has no chat template for messages. Give "text".')
    return tokenize_row(row, tokenizer, as_prompt=True).input_ids


def _as_training_row(given: Any, has_template: bool) -> Any:
    """Benchmarks have bare questions. Where a row has other columns too, those count."""
    row = {"question": given} if isinstance(given, str) else given
    with suppress(CompatError):
        kind_of(row)
        return row
    fields = row if isinstance(row, dict) else {}
    asked = fields.get("question") or fields.get("prompt") or fields.get("turns")
    if not asked:
        return row
    first = asked[0] if isinstance(asked, list) else asked  # MT-Bench has a list of questions
    if not isinstance(first, str):
        return {**row, "messages": asked}
    chat = [{"role": "user", "content": first}]
    return {**row, "messages": chat} if has_template else {"text": first}


def _invalid(place: str, problem: str) -> CompatError:
    return refusal("invalid", "--prompts", f"{place}: {problem}")
