"""The options of a target: the fixed ones, the defaults, and those that it refuses."""

from __future__ import annotations

import os
from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from .._base.errors import Problem, error_for, refusal, warn_once
from .._model import dtypes, safe_options
from .._model.safe_options import Features, graphs_in, unsupported_features
from .._options import Translation, Translator, passthrough_names
from .._options.rules import Lookup, setting_of
from .._options.rules.graph_config import PREFILL_SIZES
from .._options.rules.graphs import (
    ALL_OFF,
    DECODE_BACKEND,
    DECODE_OFF,
    PREFILL_BACKEND,
    PREFILL_OFF,
    all_off_stops_prefill,
)
from .._releases import Release, ReleaseLike, changes, get_release
from .._runtime import environment
from . import memory

if TYPE_CHECKING:
    from .._model.parallel import Layout

_FIXED = {
    "pp_size": 1,
    "chunked_prefill_size": -1,
    "enable_return_hidden_states": True,
    "return_hidden_states_mode": "full",
    "disable_radix_cache": True,
}
# These wait in kernels that have no timeout, and some index by global rank.
_OWN_COLLECTIVES = ("enable_mscclpp", "enable_symm_mem", "enable_torch_symm_mem")
PCIE_ALL_REDUCE = "SGLANG_ENABLE_PCIE_IPC_ALLREDUCE"  # hidden from SGLang while the model loads
_NO_TIMEOUT = "a rank that fails would leave the others waiting forever"
_LOADS_OVER_THE_WORLD = ("fastsafetensors", "instanttensor")
# A trainer's ranks rarely have the same free memory.
_IMBALANCE_CHECK = "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK"
_PREFILL_GRAPH_TOKENS = 4096
_DEVICE_OPTIONS: Features = {
    "choosing a device (it takes the current one)": {"base_gpu_id": (), "gpu_id_step": (1,)}
}


class TargetOptions(NamedTuple):
    translation: Translation  # what SGLang gets
    user_options: Mapping[str, Any]  # the same without the defaults of a target
    variables: Mapping[str, str]  # defaults that hold while the model loads
    timeout: timedelta | None
    uses_graphs: bool


def require_supported_release() -> None:
    release = get_release()
    if not release.has(changes.IN_PROCESS_TARGET):
        first = changes.IN_PROCESS_TARGET.since
        message = f"load_target does not support {release}. It works on {first} and later."
        raise refusal("unsupported", "release", message)


def target_options(
    options: Mapping[str, object],
    layout: Layout,
    written_for: ReleaseLike | None,
    passthrough: object,
    strict: bool,
) -> TargetOptions:
    release = get_release()
    fixed = {**_FIXED, "tp_size": layout.size}
    given = {
        name: value for name, value in options.items() if value is not None or name not in fixed
    }
    conflicts = [
        _conflict(name, given[name], value)
        for name, value in fixed.items()
        if name in given and given[name] != value
    ]
    if conflicts:
        raise error_for(conflicts)
    passthrough = passthrough_names(passthrough)  # it is used twice, and may be an iterator
    result = environment.prepare({**fixed, **given}, written_for, passthrough, strict)
    refuse_unsupported(result.kwargs.get)
    user_options = result.kwargs
    seconds = user_options.get("dist_timeout")
    if seconds is not None and seconds <= 0:
        raise refusal("invalid", "dist_timeout", "dist_timeout must be at least 1 second.")
    completed = dtypes.with_checkpoints_dtype(user_options, result.env)
    completed |= _graph_defaults(user_options, release)
    completed = _with_safe_collectives(safe_options.without_fusion(completed, release), layout)
    for name, default in memory.DEFAULTS.items():
        if completed.get(name) is None:
            completed[name] = default
    from .._model.parallel import split_of  # it needs torch

    # SGLang divides the sequences of a pass among the attention groups, and each needs one.
    groups = split_of(completed.get, layout.rank, layout.size).attention_groups
    completed["max_running_requests"] = max(completed["max_running_requests"], groups)
    result.kwargs = Translator(release, passthrough=passthrough).keywords(completed).kwargs
    _, graphs = graphs_in(result.kwargs, release)
    uses_graphs = graphs.runner is not None or graphs.decode != "disabled"
    timeout = None if seconds is None else timedelta(seconds=seconds)
    variables = _default_variables(result.env, release)
    return TargetOptions(result, user_options, variables, timeout, uses_graphs)


def _with_safe_collectives(options: Mapping[str, object], layout: Layout) -> dict[str, Any]:
    safe = safe_options.without(options, _OWN_COLLECTIVES, _NO_TIMEOUT)
    safe["disable_custom_all_reduce"] = True
    is_on = os.environ.get(PCIE_ALL_REDUCE, "").lower() in ("1", "true", "yes", "y")
    if is_on and get_release().reads(PCIE_ALL_REDUCE):
        warn_once(f"{PCIE_ALL_REDUCE} is ignored for a target model: {_NO_TIMEOUT}.")
    if safe.get("load_format") in _LOADS_OVER_THE_WORLD and not layout.is_whole_world:
        warn_once(
            f"load_format={safe['load_format']!r} needs every rank of the world, "
            "so this target loads with 'safetensors'."
        )
        safe["load_format"] = "safetensors"
    return safe


def _default_variables(env: Mapping[str, str], release: Release) -> dict[str, str]:
    defaults = safe_options.default_variables(release)
    if env.keys().isdisjoint(setting_of(_IMBALANCE_CHECK).names):
        check_off = {_IMBALANCE_CHECK: "0"}
        defaults |= Translator(release).variables(check_off).env
    return defaults


def _conflict(name: str, given: object, fixed: object) -> Problem:
    why = f"tp_group has {fixed} rank(s)" if name == "tp_size" else f"a target needs {name}={fixed}"
    return Problem("conflict", (name,), f"{name}={given!r} cannot be used: {why}. Remove it.")


def refuse_unsupported(option: Lookup, *, set_by_sglang: bool = False) -> None:
    remedy = (
        "SGLang turns it on for this model and these options. Try another tp_group or release"
        if set_by_sglang
        else "Remove it"
    )
    problems = unsupported_features(option, "load_target", _DEVICE_OPTIONS, remedy)
    if (option("dp_size") or 1) > 1 and not option("enable_dp_attention"):
        message = (
            "load_target does not support replicas (dp_size): each tp_group is already one "
            "replica. Remove dp_size, or give attn_dp_size for DP attention."
        )
        problems.append(Problem("unsupported", ("dp_size",), message))
    if problems:
        raise error_for(problems)
    if set_by_sglang:
        dtypes.refuse_float32_without_kernels(option)


def _graph_defaults(options: Mapping[str, object], release: Release) -> dict[str, object]:
    flat, graphs = graphs_in(options, release)
    wants_prefill_graphs = graphs.runner is not None
    defaults: dict[str, object] = {}
    if not wants_prefill_graphs and not flat.get(PREFILL_BACKEND):
        defaults[PREFILL_OFF] = True
    # In some releases, the only switch for decode graphs also turns prefill graphs off.
    has_one_switch = DECODE_OFF not in release and all_off_stops_prefill(release)
    decode_is_unset = all(flat.get(name) is None for name in (ALL_OFF, DECODE_OFF, DECODE_BACKEND))
    if decode_is_unset and not (wants_prefill_graphs and has_one_switch):
        defaults[DECODE_OFF] = True
    # Without chunked prefill, SGLang would find no size to capture.
    has_size = any(flat.get(name) for size in PREFILL_SIZES for name in size.names)
    if wants_prefill_graphs and not has_size:
        defaults["cuda_graph_max_bs_prefill"] = _PREFILL_GRAPH_TOKENS
    return defaults
