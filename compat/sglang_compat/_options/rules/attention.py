"""Attention backends, whose names changed and one of which implied other options."""

from __future__ import annotations

from .setting import Context, Replacement, Values
from .single_value import SingleValue
from .spellings import Choice

_DELETED = "that backend was removed and has no replacement"


class AttentionBackend(SingleValue):
    def __init__(self, name: str) -> None:
        choice = Choice(
            name,
            {"nsa": "dsa", "compressed": "dsv4"},
            removed={
                "cutlass_mla": _DELETED,
                "dual_chunk_flash_attn": _DELETED,
                "hybrid_linear_attn": "hybrid models select it automatically, so remove it",
                "tokenspeed_mla": "use cutedsl_mla with an FP8 KV cache",
            },
            choices_of="attention_backend",
        )
        super().__init__(choice)

    def drop_or_refuse(self, value: object, given: Values, context: Context) -> Replacement:
        if value != "tokenspeed_mla" or not context.release.since("0.5.23"):
            return super().drop_or_refuse(value, given, context)
        # What 0.5.23 does with the old name, which it keeps as an alias.
        (name,) = self.names
        needs = {}
        if name in ("attention_backend", "decode_attention_backend"):
            needs["kv_cache_dtype"] = "fp8_e4m3"
            if context.option("speculative_algorithm"):
                needs["speculative_attention_mode"] = "decode"
        successor = "trtllm_mla" if name == "prefill_attention_backend" else "cutedsl_mla"
        reason = "tokenspeed_mla was removed, and SGLang recommends this replacement"
        return Replacement({name: successor}, reason, exact=False, needs=needs)


SETTINGS = tuple(
    AttentionBackend(f"{phase}attention_backend")
    for phase in ("", "prefill_", "decode_", "speculative_draft_")
)
