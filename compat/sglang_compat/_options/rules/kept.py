"""What the source release did by itself, and another release does only when it is told to."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from ..._releases import Release
from . import text
from .scheduling import OVERLAPPED_SPECULATION
from .setting import Context, Replacement, Values

# Defaults that change what is computed. Those that choose a kernel, a size or a schedule are
# only listed. tests/rules/test_kept.py has a verdict for every default that has changed.
KEPT_OPTIONS = ("sampling_defaults", "mamba_ssm_dtype", "enable_decoder_swa_bounded_replay")
# Each variable, with the one without which it has no effect.
KEPT_VARIABLES = {
    "SGLANG_MINIMAX_M3_INDEX_TOPK_FREQ": None,
    "SGLANG_SIMULATE_ACC_GREEDY": "SGLANG_SIMULATE_ACC_LEN",
    "SGLANG_SIMULATE_ACC_METHOD": "SGLANG_SIMULATE_ACC_LEN",
}
_BEFORE_THE_OPTION = {"sampling_defaults": "openai"}


def kept_by_options(context: Context) -> Iterator[Replacement]:
    """What the options alone call for."""
    source, release = context.source, context.release
    for name, default in _option_defaults(source, release).items():
        if context.option(name) is None:
            yield _default({name: default}, source)
    if context.option("enable_mixed_chunk") and _mixes(context, release) > _mixes(context, source):
        reason = f"{source} turned it off beside these options"
        yield Replacement({"enable_mixed_chunk": False}, reason, pinned=True)
    is_prefill_node = context.option("disaggregation_mode") == "prefill"
    if is_prefill_node and _captures_on_prefill_node(release) > _captures_on_prefill_node(source):
        reason = f"{source} captured no decode graphs on a prefill node"
        yield Replacement({"disable_cuda_graph": True}, reason, pinned=True)


def kept_by_environment(context: Context, env: Values) -> Iterator[Replacement]:
    """What the variables bear on. Where none can be written, `env` is taken to have none."""
    source, release = context.source, context.release
    for name, default in _variable_defaults(source, release).items():
        needed = KEPT_VARIABLES[name]
        has_effect = needed is None or _is_set(needed, env)
        if has_effect and context.env is not None and not _is_set(name, env):
            yield _default({name: default}, source)
    if context.option("speculative_algorithm") and _overlaps_newly(context):
        reason = f"{source} turned overlap scheduling off for this kind of speculative decoding"
        yield Replacement({"disable_overlap_schedule": True}, reason, pinned=True)


def _crosses(context: Context, version: str) -> bool:
    return context.release.since(version) and not context.source.since(version)


def _mixes(context: Context, release: Release) -> bool:
    if context.option("enable_deterministic_inference") and release.since("1.0.1"):
        return False
    return release.since("0.5.19") or not context.option("speculative_algorithm")


def _captures_on_prefill_node(release: Release) -> bool:
    return release.since("0.5.11") and not release.since("0.5.13")


def _overlaps_newly(context: Context) -> bool:
    if context.option("speculative_algorithm").upper() in ("NGRAM", "DFLASH", "FROZEN_KV_MTP"):
        return _crosses(context, "0.5.14")
    if context.option("speculative_eagle_topk", 1) > 1:
        return _crosses(context, "0.5.13")
    return _crosses(context, "0.5.11") and context.value_of(OVERLAPPED_SPECULATION) is None


def _is_set(variable: str, env: Values) -> bool:
    return bool(env.get(variable) or env.get(variable.replace("SGLANG_", "SGL_", 1)))


def _default(values: Values, source: Release) -> Replacement:
    return Replacement(values, f"it is the default of {source}, and changes results", pinned=True)


@lru_cache(maxsize=256)
def _option_defaults(source: Release, release: Release) -> Values:
    """A default of None leaves the value to the model, which no value can say."""
    defaults = {
        name: source.fields[name].default if name in source else _BEFORE_THE_OPTION.get(name)
        for name in KEPT_OPTIONS
        if name in release
    }
    return {n: old for n, old in defaults.items() if old not in (None, release.fields[n].default)}


@lru_cache(maxsize=256)
def _variable_defaults(source: Release, release: Release) -> Values:
    kept = {}
    for name in KEPT_VARIABLES:
        old, new = (each.variable(name).get("default") for each in (source, release))
        if None not in (old, new) and old != new:
            kept[name] = text.spell(old, text.declared_type(name), None)
    return kept
