"""Settings that older releases adjusted by themselves: overlap scheduling, and a draft's steps."""

from __future__ import annotations

from .setting import NOTHING, Context, Lookup, Replacement, Values
from .single_value import SingleValue
from .spellings import Spelling

_NO_OVERLAP = {"disable_overlap_schedule": True}
_MAMBA, _OLD_MAMBA = "mamba_radix_cache_strategy", "mamba_scheduler_strategy"


class MambaStrategy(SingleValue):
    def write(self, value: object, given: Values, context: Context) -> Replacement:
        written = super().write(value, given, context)
        if not written.values or context.option("disable_radix_cache"):
            return written
        if value == "auto":
            reason = "'auto' is always no_buffer up to 0.5.13.post1, and may be extra_buffer later"
            return Replacement(written.values, reason, exact=False)
        implied = value == "no_buffer" and _MAMBA in written.values and _OLD_MAMBA in given
        if implied and not context.option("disable_overlap_schedule"):
            reason = (
                "older releases turned overlap scheduling off for no_buffer, on Mamba models only"
            )
            return Replacement(written.values, reason, exact=False, needs=_NO_OVERLAP)
        return written


class OverlappedSpeculation(SingleValue):
    def write(self, value: object, given: Values, context: Context) -> Replacement:
        idle = context.options is not None and not context.option("speculative_algorithm")
        always_on = context.release.since("0.5.14")
        if value is False and idle and (always_on or context.env is None):
            return Replacement(NOTHING, "it matters only with speculative decoding")
        if value is None or not always_on:
            return super().write(value, given, context)
        if value:
            return Replacement(NOTHING, f"{context.release} always overlaps speculative decoding")
        reason = "the V1 speculative worker was removed; the closest match is to turn overlap off"
        return Replacement(NOTHING, reason, exact=False, needs=_NO_OVERLAP)

    def effective(self, name: str, lookup: Lookup, context: Context) -> object:
        if context.release.since("0.5.14"):
            return not lookup("disable_overlap_schedule")
        return super().effective(name, lookup, context)


class DraftSteps(SingleValue):
    def translate(self, given: Values, context: Context) -> Replacement:
        (name,), algorithm = self.names, str(context.option("speculative_algorithm")).upper()
        is_refused = algorithm in ("DFLASH", "DSPARK") and given[name] not in (None, 1)
        if is_refused and context.release.since("1.0.1"):
            reason = f"{algorithm} drafts a whole block in one step, and refuses another number"
            return Replacement({name: 1}, reason, exact=not context.source.since("1.0.1"))
        return super().translate(given, context)


OVERLAPPED_SPECULATION = OverlappedSpeculation(
    Spelling("SGLANG_ENABLE_SPEC_V2", until="0.5.14"),
    "enable_beta_spec",
    summary="off by default up to 0.5.10.post1, on from 0.5.11, and always on from 0.5.14",
)
SETTINGS = (
    MambaStrategy(
        _MAMBA, _OLD_MAMBA, summary="from 0.5.14 no_buffer needs disable_overlap_schedule=True"
    ),
    OVERLAPPED_SPECULATION,
    DraftSteps(
        "speculative_num_steps",
        summary="DFLASH and DSPARK ignore a value other than 1, and from 1.0.1 they refuse it",
    ),
)
