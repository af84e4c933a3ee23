"""Whether CUDA graphs are captured, for decode and for prefill, and by which runner."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._releases import Release
from .options import ALL_TO_ALL
from .prefill_obstacles import memory_saver_stops_breakable, obstacles_among
from .setting import (
    Context,
    Lookup,
    RefusedError,
    Replacement,
    Values,
    ValueSetting,
    agreed,
    equivalent_on,
)
from .spellings import listed

ALL_OFF = "disable_cuda_graph"
ENABLE = "enable_piecewise_cuda_graph"
DISABLE = "disable_piecewise_cuda_graph"
ENFORCE = "enforce_piecewise_cuda_graph"
BREAKABLE = "enable_breakable_cuda_graph"
PREFILL_OFF = "disable_prefill_cuda_graph"
DECODE_OFF = "disable_decode_cuda_graph"
PREFILL_BACKEND = "cuda_graph_backend_prefill"
DECODE_BACKEND = "cuda_graph_backend_decode"
COMPILED = "tc_piecewise"
_NOT_WITH_MEMORY_SAVER = "{} cannot capture prefill graphs under the memory saver"


class Graphs(NamedTuple):
    decode: str | None  # a backend, "disabled", or None for the default
    prefill: str | None  # "off", "on" (the runner may decline), "forced", or None for no opinion
    runner: str | None  # the prefill backend; None while prefill graphs are off


def _on_by_default(release: Release) -> bool:
    return DISABLE in release or PREFILL_OFF in release


def all_off_stops_prefill(release: Release) -> bool:
    return PREFILL_OFF in release or (DISABLE not in release and not release.since("0.5.6"))


def _requested_prefill(given: Values) -> str | None:
    enable, enforce, backend = given.get(ENABLE), given.get(ENFORCE), given.get(PREFILL_BACKEND)
    if enforce is not None:
        agreed({ENABLE: enable, ENFORCE: enforce})
    claims = {
        ENABLE: enable,
        ENFORCE: enforce or None,
        DISABLE: False if given.get(DISABLE) else None,
    }
    # SGLang lets a named backend override the per-phase switch.
    if backend is not None:
        claims[PREFILL_BACKEND] = backend != "disabled"
    elif given.get(PREFILL_OFF):
        claims[PREFILL_OFF] = False
    on = agreed(claims, "one turns prefill graphs on, and another turns them off")
    if on is None:
        return None
    if not on:
        return "off"
    return "forced" if enforce or backend else "on"


def _old_runner_declines(context: Context) -> bool:
    return bool(
        context.option("enable_torch_compile")
        or context.option("pp_size", 1) > 1
        or context.value_of(ALL_TO_ALL) in ("deepep", "mooncake")
    )


def _why_kept_off(context: Context) -> str:
    """Why the source had no prefill graphs, if the release would capture them by default."""
    source, release = context.source, context.release
    if source is release or not _on_by_default(release):
        return ""
    if not _on_by_default(source):
        return f"prefill graphs were off by default in {source}"
    obstacles = obstacles_among(context.options, source)
    if obstacles and not obstacles_among(context.options, release):
        return f"{source} turned prefill graphs off for {' and '.join(obstacles)}"
    return ""


def _default_runner_raises(context: Context) -> bool:
    return (
        memory_saver_stops_breakable(context)
        and context.release.since("0.5.15")
        and not obstacles_among(context.options, context.release)
    )


def resolved_config(name: str, lookup: Lookup) -> Any:
    config = lookup("cuda_graph_config")
    if not hasattr(config, "decode"):
        raise RefusedError("invalid", [name], "SGLang skips graph options for the model 'dummy'")
    return config


class GraphSwitches(ValueSetting):
    names = (
        *(ALL_OFF, DECODE_OFF, DECODE_BACKEND, PREFILL_OFF, PREFILL_BACKEND),
        *(ENABLE, DISABLE, ENFORCE, BREAKABLE),
    )
    former_values = (COMPILED,)
    summary = (
        "prefill graphs are off by default up to 0.5.9, and on by default from 0.5.10; "
        "from 0.5.14, decode and prefill each have a backend option; "
        "disable_cuda_graph does not turn prefill graphs off from 0.5.6 to 0.5.13.post1"
    )

    def read(self, given: Values, context: Context) -> Graphs:
        source, prefill = context.source, _requested_prefill(given)
        if given.get(ALL_OFF) and all_off_stops_prefill(source):
            overridden = prefill == "on" and ENABLE in source and source is not context.release
            if prefill is None or overridden:
                prefill = "off"
        runner = None
        if prefill != "off":
            chosen = "breakable" if given.get(BREAKABLE) else None
            runner = agreed({BREAKABLE: chosen, PREFILL_BACKEND: given.get(PREFILL_BACKEND)})
        off = given.get(ALL_OFF) or given.get(DECODE_OFF)
        decode = given.get(DECODE_BACKEND) or ("disabled" if off else None)
        if not runner:
            runner = COMPILED if prefill in ("on", "forced") else None
        return Graphs(decode, prefill, runner)

    def accepts(self, name: str, given: Values, context: Context) -> bool:
        release, raw = context.release, given[name]
        if name == PREFILL_BACKEND and raw == "full" and not release.since("0.5.15"):
            return False
        return super().accepts(name, given, context) and listed(name, raw, release)

    def translate(self, given: Values, context: Context) -> Replacement:
        release, graphs = context.release, self.read(given, context)
        declined = graphs.prefill == "on" and ENABLE not in release and _on_by_default(release)
        if declined and _old_runner_declines(context):
            rest = {name: raw for name, raw in given.items() if name != ENABLE}
            reason = (
                "this option had no effect with torch.compile, pipeline parallelism, DeepEP or "
                "Mooncake, so prefill graphs are not forced on"
            )
            return self.translate(rest, context)._replace(reason=reason, pinned=False)
        if graphs.prefill is None and (reason := _why_kept_off(context)):
            kept_off = super().translate({**given, ENABLE: False}, context)
            return kept_off._replace(reason=reason, pinned=True)
        if graphs.prefill is None and _default_runner_raises(context):
            off = super().translate({**given, ENABLE: False}, context)
            reason = _NOT_WITH_MEMORY_SAVER.format(release)
            return off._replace(reason=reason, exact=False, pinned=True)
        written = super().translate(given, context)
        values = written.values
        lost = values.get(ALL_OFF) and values.get(ENABLE) and all_off_stops_prefill(release)
        if lost and (values != given or not all_off_stops_prefill(context.source)):
            reason = f"{release} captures no prefill graphs while decode graphs are off"
            return Replacement(values, reason, exact=False)
        return written

    def write(self, value: Graphs, given: Values, context: Context) -> Replacement:
        release = context.release
        values = _decode(value, given, release)
        if value.prefill == "off":
            values.update(_prefill_off(release))
        elif value.runner:
            prefill, doubt = _prefill_on(value, given, release)
            falls_back = value.runner == COMPILED and prefill.get(PREFILL_BACKEND) == "breakable"
            if falls_back and memory_saver_stops_breakable(context):
                prefill, doubt = _prefill_off(release), _NOT_WITH_MEMORY_SAVER.format(release)
            values.update(prefill)
            if doubt:
                return Replacement(values, doubt, exact=False)
        state = {None: "at their default", "off": "off"}.get(value.prefill, "on")
        decode = ", decode graphs off" if value.decode == "disabled" else ""
        return Replacement(values, f"{equivalent_on(release)} (prefill graphs {state}{decode})")

    def effective(self, name: str, lookup: Lookup, context: Context) -> object:
        release = context.release
        if "cuda_graph_config" in release:
            config = resolved_config(name, lookup)
            decode, prefill = config.decode.backend, config.prefill.backend
            forced = ("prefill", "backend") in (lookup("_cuda_graph_config_locked") or ())
        else:
            on = not lookup(DISABLE) if DISABLE in release else lookup(ENABLE)
            decode = "disabled" if lookup(ALL_OFF) else "full"
            runner = "breakable" if lookup(BREAKABLE) else COMPILED
            prefill = runner if on else "disabled"
            forced = bool(lookup(ENFORCE) or lookup(ENABLE))
        on = prefill != "disabled"
        return {
            **dict.fromkeys((ALL_OFF, DECODE_OFF), decode == "disabled"),
            **dict.fromkeys((DISABLE, PREFILL_OFF), not on),
            DECODE_BACKEND: decode,
            PREFILL_BACKEND: prefill,
            ENABLE: on,
            ENFORCE: on and forced,
            BREAKABLE: prefill == "breakable",
        }[name]

    def default_on(self, release: Release) -> Values:
        return {PREFILL_OFF: not _on_by_default(release)}


def _decode(graphs: Graphs, given: Values, release: Release) -> dict[str, object]:
    backend = graphs.decode
    if backend is None or (backend == "full" and DECODE_BACKEND not in release):
        return {}
    if backend != "disabled":
        if DECODE_BACKEND not in release or not listed(DECODE_BACKEND, backend, release):
            raise RefusedError("unsupported", [DECODE_BACKEND])
        return {DECODE_BACKEND: backend}
    # The global switch can stay wherever the prefill side is set beside it.
    stays = given.get(ALL_OFF) and ALL_OFF in release and graphs.prefill is not None
    return {ALL_OFF if stays or DECODE_OFF not in release else DECODE_OFF: True}


def _prefill_off(release: Release) -> dict[str, object]:
    for name, off in ((PREFILL_OFF, True), (DISABLE, True), (ENABLE, False)):
        if name in release:
            return {name: off}
    return {}  # the release has no prefill graphs


def _prefill_on(graphs: Graphs, given: Values, release: Release) -> tuple[dict[str, object], str]:
    """The options that select the runner, and the reason if they only approximate the input."""
    prefill, runner = graphs.prefill, graphs.runner
    doubt = ""
    if prefill != "forced":
        doubt = f"{release} can only force prefill graphs on, which skips its compatibility checks"
    if PREFILL_BACKEND in release:
        if runner == COMPILED and not listed(PREFILL_BACKEND, runner, release):
            doubt = f"{release} has no torch.compile runner, so the 'breakable' runner is forced on"
            return {PREFILL_BACKEND: "breakable"}, doubt
        if runner != "full" or release.since("0.5.15"):
            return {PREFILL_BACKEND: runner}, doubt
    elif runner == "breakable" and BREAKABLE in release:
        return ({BREAKABLE: True, ENFORCE: True}, doubt) if prefill else ({BREAKABLE: True}, "")
    elif runner == COMPILED and ENFORCE in release:
        return {ENFORCE: True}, doubt
    elif runner == COMPILED and ENABLE in release:
        weaker = f"{release} cannot force prefill graphs on, and may turn them off by itself"
        return {ENABLE: True}, weaker if prefill == "forced" else ""
    asked = (
        (PREFILL_BACKEND, BREAKABLE) if runner != COMPILED else (PREFILL_BACKEND, ENABLE, ENFORCE)
    )
    names = [name for name in asked if given.get(name)]
    raise RefusedError("unsupported", names, "it lacks this kind of prefill graph")


SWITCHES = GraphSwitches()
