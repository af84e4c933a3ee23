"""Cuts each chunk of a stream down to what is new in it.

SGLang sends either all that it has so far or only the new part. That depends on the release, on
the server's options and on the key. `completion_tokens` always counts from the start.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._base.errors import ServerError
from .._releases import Release, changes, get_release

# In a chunk that the layer has reshaped: the release whose shape it has now.
SHAPE_KEY = "sglang_compat_written_for"
_LOGPROBS = "output_token_logprobs"
ONE_FOR_EACH_TOKEN = (
    _LOGPROBS,
    "output_top_logprobs",
    "output_token_ids_logprobs",
    "output_token_sampling_mask",
    "output_token_sampling_logprobs",
)
_ALWAYS_FROM_THE_START = (
    "input_token_logprobs",
    "input_top_logprobs",
    "input_token_ids_logprobs",
    "hidden_states",
)


@dataclass
class Progress:
    """How much of one answer the caller has got."""

    tokens: int = 0
    characters: int = 0
    entries: dict[str, int] = field(default_factory=dict)

    def cut(self, chunk: dict[str, Any], release: Release) -> None:
        meta, start = chunk["meta_info"], self.tokens
        if SHAPE_KEY in chunk:  # a router has dropped the header that asks for no reshaping
            release = get_release(chunk.pop(SHAPE_KEY))
        self.tokens = max(start, meta.get("completion_tokens", 0))
        ids = chunk.get("output_ids") or []
        if "text" in chunk:
            # The reply to an abort in the queue has no prompt_tokens, and always the whole text.
            has_new_ids_only = len(ids) < self.tokens and meta.get("prompt_tokens")
            if not (has_new_ids_only and release.has(changes.STREAM_CAN_SEND_NEW_TEXT)):
                chunk["text"] = chunk["text"][self.characters :]
            self.characters += len(chunk["text"])
        for name in meta.keys() & _ALWAYS_FROM_THE_START:
            sent = self.entries.get(name, 0)
            meta[name] = (meta[name] or [])[sent:]
            self.entries[name] = sent + len(meta[name])
        for name in meta.keys() & ONE_FOR_EACH_TOKEN:
            meta[name] = self._since(start, meta[name] or [])
        if meta.get(_LOGPROBS):  # see `may_lose_ids`
            chunk["output_ids"] = [entry[1] for entry in meta[_LOGPROBS]]
        else:
            chunk["output_ids"] = self._since(start, ids)
        if len(chunk["output_ids"]) != self.tokens - start:
            text = "The server left tokens out of its stream. Use generate."
            raise ServerError(text, route="/generate", status=200)

    def _since(self, start: int, values: list[Any]) -> list[Any]:
        if len(values) >= self.tokens:
            return values[start : self.tokens]
        return values[: self.tokens - start]


def may_lose_ids(release: Release, options: Mapping[str, Any]) -> bool:
    """A busy server skips chunks, and with them their ids. Its log-probabilities have all ids."""
    has_new_ids_only = release.has(changes.STREAM_ALWAYS_SENDS_NEW_IDS) or options.get(
        "stream_output"
    )
    return bool(has_new_ids_only) and not release.has(changes.STREAM_CAN_SEND_NEW_TEXT)


def drop_logprobs(chunk: dict[str, Any]) -> None:
    meta = chunk["meta_info"]
    chunk["meta_info"] = {name: meta[name] for name in meta if "_logprobs" not in name}


def for_answer(index: int, value: Any) -> Any:
    """A field has one value for all prompts, or a list."""
    return value[index % len(value)] if isinstance(value, (list, tuple)) and value else value
