"""CUDA graph sizes, and `cuda_graph_config`, which can set them and the backends."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._releases import Release, newest_release
from .graphs import DECODE_BACKEND, PREFILL_BACKEND, SWITCHES, resolved_config
from .setting import (
    NOTHING,
    Context,
    Lookup,
    RefusedError,
    Replacement,
    Setting,
    Values,
    equivalent_on,
)
from .single_value import SingleValue

CONFIG = "cuda_graph_config"
_COMPILER = "cuda_graph_tc_compiler"
_FLAT = {
    ("decode", "backend"): DECODE_BACKEND,
    ("decode", "max_bs"): "cuda_graph_max_bs_decode",
    ("decode", "bs"): "cuda_graph_bs_decode",
    ("decode", "tc_compiler"): _COMPILER,
    ("prefill", "backend"): PREFILL_BACKEND,
    ("prefill", "max_bs"): "cuda_graph_max_bs_prefill",
    ("prefill", "bs"): "cuda_graph_bs_prefill",
    ("prefill", "tc_compiler"): _COMPILER,
}
# Prefill keys that stay in the config, with the first release that knows each.
_NESTED = {
    "full_prefill_max_req": "0.5.15",
    "full_prefill_prefix_chunk_tokens": "0.5.17",
    "max_context_size": "0.5.21",
    "max_seq_len": "0.5.21",
}
_TYPES: dict[str, Any] = {"backend": str, "tc_compiler": str, "max_bs": int, "bs": (list, tuple)}


class GraphSize(SingleValue):
    """From 0.5.14 the resolved value is in the config, not in the field."""

    def _place(self) -> tuple[str, str]:
        return next(place for place in reversed(_FLAT) if _FLAT[place] == self.names[0])

    def drop_or_refuse(self, value: object, given: Values, context: Context) -> Replacement:
        graphs = context.value_of(SWITCHES)
        if self in PREFILL_SIZES and graphs and graphs.prefill == "off":
            return Replacement(NOTHING, "it applies only to prefill graphs, which are off")
        return super().drop_or_refuse(value, given, context)

    def effective(self, name: str, lookup: Lookup, context: Context) -> object:
        if CONFIG not in context.release:
            return super().effective(name, lookup, context)
        phase, key = self._place()
        return getattr(getattr(resolved_config(name, lookup), phase), key)


PREFILL_SIZES = (
    GraphSize("cuda_graph_max_bs_prefill", "piecewise_cuda_graph_max_tokens"),
    GraphSize("cuda_graph_bs_prefill", "piecewise_cuda_graph_tokens"),
)
SIZES = (
    GraphSize("cuda_graph_max_bs_decode", "cuda_graph_max_bs"),
    GraphSize("cuda_graph_bs_decode", "cuda_graph_bs"),
    *PREFILL_SIZES,
    GraphSize(
        _COMPILER,
        "piecewise_cuda_graph_compiler",
        built_in=("eager",),
        summary="it needs the torch.compile runner for prefill graphs",
    ),
)


class GraphConfig(Setting):
    names = (CONFIG,)
    absorbs = (SWITCHES, *SIZES)
    summary = (
        "its keys override the decode and prefill options; "
        "on a release that does not accept it, the keys become those options"
    )

    def translate(self, given: Values, context: Context) -> Replacement:
        release = context.release
        flat, nested = split_config(given[CONFIG], release)
        layered = {name: raw for name, raw in {**given, **flat}.items() if name != CONFIG}
        try:
            parts = [
                setting.translate({n: layered[n] for n in setting.names if n in layered}, context)
                for setting in self.absorbs
            ]
        except RefusedError as refused:
            names = {CONFIG if name in flat else name for name in refused.names}
            raise RefusedError(refused.kind, names, refused.reason) from None
        values = {name: raw for part in parts for name, raw in part.values.items()}
        if CONFIG in release and all(values.get(name) == raw for name, raw in flat.items()):
            # The release understands the config, so it stays on top of what it overrode.
            values = {name: raw for name, raw in values.items() if name not in flat}
            values.update({name: given[name] for name in (CONFIG, *flat) if name in given})
        elif nested:
            values[CONFIG] = nested
        doubts = [part.reason for part in parts if not part.exact]
        reasons = doubts or [equivalent_on(release)]
        pinned = any(part.pinned for part in parts)
        return Replacement(
            values, "; ".join(reasons), exact=not doubts, pinned=pinned and CONFIG in values
        )


def split_config(config: Any, release: Release) -> tuple[dict[str, object], dict[str, object]]:
    """The per-phase options that a config stands for, and what only a config can hold."""
    phases = config.to_dict() if type(config).__name__ == "CudaGraphConfig" else config or {}
    if not isinstance(phases, Mapping) or not all(isinstance(p, Mapping) for p in phases.values()):
        raise RefusedError("invalid", [CONFIG], "expected a dict like {'decode': {'max_bs': 64}}")
    flat: dict[str, object] = {}
    nested: dict[str, Any] = {}
    for phase in sorted(phases, key=str):  # prefill last: its compiler is the one that is used
        for key, raw in phases[phase].items():
            if raw is None:
                continue
            if not isinstance(raw, _TYPES.get(key, object)):
                raise RefusedError("invalid", [CONFIG], f"{phase}.{key} has the wrong type")
            if (phase, key) in _FLAT:
                flat[_FLAT[phase, key]] = raw
            else:
                _check_nested_key(phase, key, release)
                nested.setdefault(phase, {})[key] = raw
    return flat, nested


def _check_nested_key(phase: object, key: object, release: Release) -> None:
    if phase == "prefill" and isinstance(key, str) and key in _NESTED:
        if not release.since(_NESTED[key]):
            raise RefusedError("unsupported", [CONFIG], f"it lacks the key prefill.{key}")
    elif release.version <= newest_release().version:
        raise RefusedError("invalid", [CONFIG], f"no release has the key {phase}.{key}")


SETTINGS = (SWITCHES, *SIZES, GraphConfig())
