"""Gives a reply its keys under all of their names, and the types of `written_for`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ..._releases import Release
from ..._releases import fields as table
from ..chunks import for_answer

_NAMES = {key.name: [each.name for each in row] for row in table.RENAMED_KEYS for key in row}
_PROMPT_LOGPROBS = ("input_token_logprobs", "input_top_logprobs", "input_token_ids_logprobs")
_READ_FIELDS = (
    *("text", "input_ids", "sampling_params"),
    *("logprob_start_len", "return_text_in_logprobs"),
)
_ENOUGH_TEXT = 1000  # characters that decide a text's last token


class Vocabulary(NamedTuple):
    """What the server knows of the model's tokens. A client knows none of it."""

    tokenizer: Any = None
    end_tokens: Collection[int] = ()


class Replies:
    """For the replies to one request. It changes them in place."""

    def __init__(
        self,
        release: Release,
        written_for: Release | None,
        fields: Mapping[str, Any],
        vocabulary: Vocabulary,
    ) -> None:
        self._written_for, self._vocabulary = written_for, vocabulary
        self._trims_ids = release.has(table.IDS_REPEAT_THE_PROMPT) and not (
            written_for and written_for.has(table.IDS_REPEAT_THE_PROMPT)
        )
        # SGLang changes a request while it works on it.
        self._fields = {name: fields.get(name) for name in _READ_FIELDS}
        self._last_tokens: dict[int, tuple[int | None, str | None]] = {}  # each chunk needs it

    @staticmethod
    def add_names(meta: dict[str, Any]) -> None:
        for duration, (end, start) in table.DURATIONS.items():
            if meta.get(end) and meta.get(start):
                meta.setdefault(duration, meta[end] - meta[start])
        for name in _NAMES.keys() & meta.keys():
            for other in _NAMES[name]:
                meta.setdefault(other, meta[name])

    def translate(self, answer: dict[str, Any], index: int, *, has_prompt: bool = True) -> None:
        """For one answer of a batch, or a chunk. Without `has_prompt`, an earlier chunk had it."""
        meta, source = answer["meta_info"], self._written_for
        self.add_names(meta)
        if self._trims_ids and "output_ids" in answer:
            extra = len(answer["output_ids"]) - meta.get("completion_tokens", 0)
            answer["output_ids"] = answer["output_ids"][max(extra, 0) :]
        if source is None:
            return
        prompt = answer.get("index", index) // (self._params(0).get("n") or 1)
        has_no_start = for_answer(prompt, self._fields["logprob_start_len"]) in (None, -1)
        if has_no_start and has_prompt and _PROMPT_LOGPROBS[0] in meta:
            self._list_prompt(meta, prompt, source)
        if meta.get("finish_reason"):
            meta["finish_reason"] = self._reason(answer, self._params(prompt), source)

    def _params(self, prompt: int) -> Mapping[str, Any]:
        return for_answer(prompt, self._fields["sampling_params"]) or {}

    def _list_prompt(self, meta: dict[str, Any], prompt: int, source: Release) -> None:
        names = [name for name in _PROMPT_LOGPROBS if name in meta]
        if not source.has(table.LAST_PROMPT_TOKEN_IS_LISTED):
            meta.update({name: [] for name in names})
        elif not meta[names[0]] and self._params(prompt).get("max_new_tokens") != 0:
            meta.update({name: [None] for name in names})
            if prompt not in self._last_tokens:
                self._last_tokens[prompt] = self._last_token(prompt)
            meta[names[0]] = [[None, *self._last_tokens[prompt]]]

    def _last_token(self, prompt: int) -> tuple[int | None, str | None]:
        tokenizer, ids = self._vocabulary.tokenizer, self._fields["input_ids"]
        if ids is None and tokenizer is not None and self._fields["text"]:
            ids = tokenizer.encode(for_answer(prompt, self._fields["text"])[-_ENOUGH_TEXT:])
        if not ids:
            return None, None
        token = ids[-1] if isinstance(ids[-1], int) else ids[prompt][-1]
        has_text = tokenizer is not None and self._fields["return_text_in_logprobs"]
        return token, tokenizer.decode([token]) if has_text else None

    def _reason(
        self, answer: dict[str, Any], params: Mapping[str, Any], source: Release
    ) -> dict[str, Any]:
        reason = dict(answer["meta_info"]["finish_reason"])
        count = answer["meta_info"].get("completion_tokens")
        if not source.has(table.STOP_WINS_AT_THE_LIMIT):
            is_at_the_limit = count == params.get("max_new_tokens", table.DEFAULT_MAX_NEW_TOKENS)
            if is_at_the_limit and isinstance(reason.get("matched"), int):
                reason = {"type": "length", "length": count}
        elif reason["type"] == "length" and count and not params.get("ignore_eos"):
            stops = {*self._vocabulary.end_tokens, *(params.get("stop_token_ids") or ())}
            if answer.get("output_ids") and (last := answer["output_ids"][-1]) in stops:
                reason = {"type": "stop", "matched": last}
        if not source.has(table.REASON_HAS_IGNORED_STOP):
            reason.pop("ignored_stop", None)
        elif reason["type"] == "length" and not params.get("ignore_eos"):
            reason.setdefault("ignored_stop", None)
        return reason
