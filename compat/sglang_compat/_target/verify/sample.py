"""The batch that both sides run."""

from __future__ import annotations

import itertools
from typing import TypedDict

import torch
import transformers

from ..._model.inputs import Limits
from ..._model.validation.windows import configured_window

# Real text, because a trained model rounds less on it than on random tokens.
_TEXT = (
    "A small model drafts several tokens, and a large model checks them in one pass. The draft "
    "learns from the hidden states of the large model, so those states must be right. In 1905, "
    "the ferry left the harbour at 7:30 with 42 passengers, three goats and a piano. "
    "def mean(values):\n    return sum(values) / len(values)\n"
    "Why does ice float? Water expands as it freezes, so ice is less dense than the lake below it. "
)
_LENGTHS = (96, 37, 8)
_LONGEST = 10240  # Transformers may hold a square of this for each head
_PAST_THE_WINDOW = 256
_COMPARED = 96  # positions at the end of each row
Rows = list[list[int]]


class HubOptions(TypedDict):
    """The keywords for Transformers' `from_pretrained`."""

    trust_remote_code: bool
    revision: str | None


def padded(rows: Rows) -> tuple[torch.Tensor, torch.Tensor]:
    """Rows are padded on the right and on the left in turn."""
    ids = torch.zeros(len(rows), max(map(len, rows)), dtype=torch.long)
    mask = torch.zeros_like(ids, dtype=torch.bool)
    for index, row in enumerate(rows):
        where = slice(-len(row), None) if index % 2 else slice(len(row))
        ids[index, where], mask[index, where] = torch.tensor(row), True
    return ids, mask


def compared_part(states: torch.Tensor) -> torch.Tensor:
    """Of one row's states. A long row is there for its end, which is past the window."""
    return states[-_COMPARED:].to("cpu", copy=True)


def batches_for(
    path: str, config: object, limits: Limits, hub: HubOptions
) -> tuple[list[Rows], list[str]]:
    """A batch of short rows, and one long row if the model has a window. Also notes."""
    tokens, notes = _tokens(path, limits, hub)
    longest = min(limits.context, limits.tokens, limits.window.size if limits.window else _LONGEST)
    stream = itertools.cycle(tokens)
    short = [list(itertools.islice(stream, min(length, longest))) for length in _LENGTHS]
    batches = [short]
    window = configured_window(config) or getattr(config, "attention_chunk_size", None)
    if window is None or window >= limits.context:
        return batches, notes
    length = min(window + min(2 * window, _PAST_THE_WINDOW), longest)
    if limits.window is not None:
        notes.append(f"capture refuses sequences of more than {limits.window.size} tokens.")
    elif length <= window:
        notes.append(f"No sequence was longer than the window of {window} tokens.")
    elif length > len(short[0]):
        batches.append([list(itertools.islice(itertools.cycle(tokens), length))])
    return batches, notes


def _tokens(path: str, limits: Limits, hub: HubOptions) -> tuple[list[int], list[str]]:
    try:
        tokens = transformers.AutoTokenizer.from_pretrained(path, **hub)(_TEXT).input_ids
    except Exception:  # each Transformers fails in its own way where there is no tokenizer
        tokens = []
    notes = []
    if len(set(tokens)) < 20 or max(tokens) >= limits.vocabulary:
        seeded = torch.Generator().manual_seed(0)
        tokens = torch.randint(limits.vocabulary, (sum(_LENGTHS),), generator=seeded).tolist()
        notes.append("The model has no usable tokenizer, so random tokens were compared.")
    return [token for token in tokens if token not in limits.media_tokens], notes
