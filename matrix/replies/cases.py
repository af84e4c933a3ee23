"""The fixed requests, and the options of the server that answers them."""

from __future__ import annotations

from typing import Any, NamedTuple

from sglang_compat._releases import Release

PROMPT = [11, 12, 13, 14, 15, 16, 17]
TEXT = "w11 w12 w13 w14 w15 w16 w17"
FAVOURITE = 40  # the cases that need a known token add a bias for this one
END = 2
NEW_TOKENS = 3


class Case(NamedTuple):
    body: dict[str, Any]
    route: str = "/generate"


class Words:
    """What the tiny model's tokenizer does."""

    def encode(self, text: str) -> list[int]:
        return [int(word[1:]) for word in text.split()]

    def decode(self, ids: list[int]) -> str:
        return " ".join(f"w{token}" for token in ids)


def options_on(release: Release) -> dict[str, object]:
    """Those that make a reply hold as much as it can."""
    names = (
        *("enable_metrics", "enable_return_hidden_states", "enable_return_routed_experts"),
        *("incremental_streaming_output", "stream_output"),
    )
    return {name: True for name in names if name in release}


def _generate(sampling: dict[str, Any] | None = None, **fields: object) -> Case:
    greedy = {"temperature": 0, "max_new_tokens": NEW_TOKENS}
    prompt = {} if "text" in fields else {"input_ids": PROMPT}
    return Case({**prompt, "sampling_params": greedy | (sampling or {}), **fields})


def _scored(sampling: dict[str, Any] | None = None, **fields: object) -> Case:
    return _generate(sampling, return_logprob=True, **fields)


def _openai(route: str, **fields: object) -> Case:
    return Case({"model": "tiny", "temperature": 0, "max_tokens": NEW_TOKENS, **fields}, route)


_ALWAYS = {"logit_bias": {str(FAVOURITE): 50}}
_OFTEN = {"logit_bias": {str(FAVOURITE): 5}}
_ENDS = {"logit_bias": {str(END): 50}}
_STOP_TOKEN = {"stop_token_ids": [FAVOURITE], **_ALWAYS}
_STOP_TEXT = {"stop": f"w{FAVOURITE}", **_ALWAYS}

CASES = {
    "ids": _generate(),
    "text": _generate(text=TEXT),
    "batch": _scored(input_ids=[PROMPT, PROMPT[:4]], logprob_start_len=[-1, 2]),
    "two_samples": _scored({"n": 2}),
    "stream": _scored(stream=True, top_logprobs_num=1, token_ids_logprob=[FAVOURITE]),
    "logprobs": _scored(),
    "logprobs_of_text": _scored(text=TEXT, return_text_in_logprobs=True),
    "prompt_logprobs": _scored(logprob_start_len=4, top_logprobs_num=2, token_ids_logprob=[5]),
    "top_logprobs": _scored(top_logprobs_num=2),
    "chosen_logprobs": _scored(token_ids_logprob=[5, FAVOURITE]),
    "prefill_only": _scored({"max_new_tokens": 0}, logprob_start_len=0),
    "score": _scored({"max_new_tokens": 0}, token_ids_logprob=[5]),
    "temperature": _scored({"temperature": 0.5, "top_p": 0.001}),
    "frequency_penalty": _scored({"frequency_penalty": 0.5, **_OFTEN}),
    "presence_penalty": _scored({"presence_penalty": 0.5, **_OFTEN}),
    "repetition_penalty": _scored({"repetition_penalty": 1.5, **_OFTEN}),
    "neutral_penalties": _scored({"repetition_penalty": 1.0, "frequency_penalty": 0, **_OFTEN}),
    "end_token": _generate(_ENDS),
    "ignore_eos": _generate({"ignore_eos": True, **_ENDS}),
    "min_new_tokens": _generate({"min_new_tokens": 1, **_ENDS}),
    "end_token_at_the_limit": _generate({"max_new_tokens": 1, **_ENDS}),
    "stop_token_at_the_limit": _generate({"max_new_tokens": 1, **_STOP_TOKEN}),
    "stop_text_at_the_limit": _generate({"max_new_tokens": 1, **_STOP_TEXT}),
    "stop_token": _generate(_STOP_TOKEN),
    "stop_text": _generate(_STOP_TEXT),
    "untrimmed_stop": _generate({"no_stop_trim": True, **_STOP_TEXT}),
    "hidden_states": _generate(input_ids=PROMPT[::-1], return_hidden_states=True),
    "routed_experts": _generate(return_routed_experts=True),
    "last_routed_experts": _generate(return_routed_experts=True, routed_experts_start_len=5),
    "completion": _openai("/v1/completions", prompt=TEXT, logprobs=1),
    "chat": _openai("/v1/chat/completions", messages=[{"role": "user", "content": TEXT}]),
}
