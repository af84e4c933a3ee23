"""Options that resolve to given field values, on the releases that resolve in the constructor."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from .._base.errors import Problem, error_for
from .._options.rules.graph_config import CONFIG
from .origin import fingerprint

# SGLang works these out from other options. If set, they would override a change to those.
_USUALLY_DERIVED = (
    "tokenizer_path",
    "served_model_name",
    "cuda_graph_bs",
    "piecewise_cuda_graph_tokens",
    CONFIG,
)
_DP_ATTENTION_CONSERVATIVENESS = 0.3


def recover_options(
    args: object,
    values: Mapping[str, object],
    build: Callable[[Mapping[str, object]], object],
    *,
    were_assigned: bool,
) -> dict[str, object]:
    """Options for which `build` gives these `values` of `args` again. That is tried, not assumed.

    Unless they `were_assigned`, the values may be SGLang's own, and some are best left to it.
    """
    options = _before_resolution(args, values)
    attempts = [options] if were_assigned else [_without_derived(args, options)]
    differing = _differing(values, build(attempts[0]))
    if differing and not were_assigned:
        attempts.append({**attempts[0], **{name: options[name] for name in differing}})
        differing = _differing(values, build(attempts[1]))
    if differing:
        message = (
            f"A new ServerArgs would not keep {', '.join(differing)}: SGLang changes the value "
            "when it is passed as an option. Build with sglang_compat.server_args and do not "
            "assign to its fields, or pass the option to sglang_compat.replace."
        )
        raise error_for([Problem("unsupported", tuple(differing), message)])
    return attempts[-1]


def _before_resolution(args: Any, values: Mapping[str, Any]) -> dict[str, object]:
    options = dict(values)
    if hasattr(options.get(CONFIG), "to_dict"):
        options[CONFIG] = _graph_config(args, options[CONFIG].to_dict())
    if args.enable_dp_attention and args.model_path.lower() not in ("none", "dummy"):
        if (options.get("chunked_prefill_size") or 0) > 0:
            options["chunked_prefill_size"] *= args.dp_size
        if "schedule_conservativeness" in options:
            unscaled = options["schedule_conservativeness"] / _DP_ATTENTION_CONSERVATIVENESS
            options["schedule_conservativeness"] = round(unscaled, 12)
    return options


def _without_derived(args: object, options: Mapping[str, object]) -> dict[str, object]:
    kept = {name: value for name, value in options.items() if name not in _USUALLY_DERIVED}
    if CONFIG in options and (locked := _graph_config(args, {})):
        kept[CONFIG] = locked
    return kept


def _graph_config(args: Any, phases: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """`phases`, with the keys that SGLang marked as the user's. It checks those less strictly."""
    config = {phase: dict(keys) for phase, keys in phases.items()}
    for phase, key in sorted(getattr(args, "_cuda_graph_config_locked", ())):
        config.setdefault(phase, {})[key] = getattr(getattr(args.cuda_graph_config, phase), key)
    return config


def _differing(values: Mapping[str, object], built: object) -> list[str]:
    return [name for name, value in values.items() if not _same(value, getattr(built, name))]


def _same(wanted: object, got: object) -> bool:
    if isinstance(wanted, float) and isinstance(got, float):
        return math.isclose(wanted, got)
    # None leaves the value to SGLang.
    return wanted is None or wanted == got or fingerprint(wanted) == fingerprint(got)
