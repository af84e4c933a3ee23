"""The differences between replies that are not translated, each with its reason."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import NamedTuple

from sglang_compat._releases import Release
from sglang_compat._releases.fields import RENAMED_KEYS


class Untranslated(NamedTuple):
    dates: tuple[str, ...]  # the releases that changed it
    what: str
    reason: str
    paths: tuple[str, ...]  # patterns for the paths in recorded.json

    def lies_between(self, one: Release, other: Release) -> bool:
        return any(one.since(date) != other.since(date) for date in self.dates)

    def covers(self, path: str) -> bool:
        return any(fnmatchcase(path, pattern) for pattern in self.paths)


def _keys(dates: str | tuple[str, ...], *names: str) -> Untranslated:
    """Keys of `meta_info` that came or went. A program that reads one gets a `KeyError`."""
    rows = (row for row in RENAMED_KEYS if any(key.name in names for key in row))
    all_names = (*names, *(key.name for row in rows for key in row))
    return Untranslated(
        (dates,) if isinstance(dates, str) else dates,
        ", ".join(f"`{name}`" for name in names),
        NOT_MEASURED,
        tuple(f"*/meta_info/{name}{rest}" for name in all_names for rest in ("", "/*")),
    )


NOT_MEASURED = "Only some releases measure it"
_TIMES = ("request_received_ts", "request_sent_to_scheduler_ts", "response_sent_to_client_ts")
UNTRANSLATED = (
    _keys("0.5.4.post2", "num_retractions"),
    _keys("0.5.5", *_TIMES, "request_finished_ts", "queue_time", "decode_throughput"),
    _keys(("0.5.5", "0.5.5.post2"), "time_per_token"),
    _keys(("0.5.5", "0.5.5.post2", "1.0.1"), "prefill_latency"),
    _keys(("0.5.5", "0.5.10", "0.5.12"), "prefill_launch_delay"),
    _keys(("0.5.5", "0.5.10", "0.5.17"), "prefill_finished_time"),
    _keys(("0.5.5", "0.5.12", "0.5.17"), "inference_time"),
    _keys(("0.5.5.post2", "0.5.10", "0.5.12"), "prefill_launch_latency"),
    _keys("0.5.7", "routed_experts"),
    _keys(("0.5.9", "0.5.10"), "cached_tokens_details"),
    _keys("0.5.10", "dp_rank", "reasoning_tokens", "output_token_logprobs_length"),
    _keys("0.5.17", "forward_entry_time"),
    _keys("0.5.19", "weight_versions"),
    _keys("0.5.21", "first_token_latency"),
    _keys("0.5.22", "storage_prefetch_wait", "storage_staging_wait"),
    _keys("1.0.1", "before_queue", "other_queue", "after_prefill"),
    Untranslated(
        ("0.5.3.post1", "0.5.4"),
        "With `max_new_tokens=0`, a reply has one token, then a dummy token, and then none",
        "That token was a fault",
        ("prefill_only/*", "score/*"),
    ),
    Untranslated(
        ("0.5.4.post3",),
        "`output_ids` no longer begin with the prompt's last tokens",
        "That was a fault, so later releases do not add them",
        ("*/output_ids",),
    ),
    Untranslated(
        ("0.5.6.post1", "0.5.6.post2"),
        "0.5.6.post1 joins all log-probabilities that come with text into one entry, and keeps "
        "special tokens in `text`",
        "It pins a pre-release of Transformers 5",
        (
            *("completion/choices/0/logprobs/*", "logprobs_of_text/*/output_token_logprobs"),
            *("end_token_at_the_limit/text", "ignore_eos/text"),
        ),
    ),
    Untranslated(
        ("0.5.18",),
        "At the limit, a stop text gives the reason `stop`, and any stop is cut from `text`",
        "Only the scheduler can match and cut the text",
        ("stop_text_at_the_limit/*", "stop_token_at_the_limit/text"),
    ),
    Untranslated(
        ("0.5.19", "0.5.22", "0.5.23", "1.0.1"),
        "OpenAI replies gain `weight_versions` and `completion_tokens_details`, and lose an empty "
        "`tool_calls`",
        "OpenAI's clients take them as optional",
        ("*/metadata/weight_versions/*", "*/completion_tokens_details*", "chat/*/tool_calls"),
    ),
    Untranslated(
        ("1.0.1",),
        "With `ignore_eos`, `ignored_stop` says where the first stop token was",
        "Earlier releases do not look for it",
        ("ignore_eos/meta_info/finish_reason/ignored_stop/*",),
    ),
)
