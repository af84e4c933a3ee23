"""A PEFT adapter, rewritten to the plain form that SGLang serves: one rank and one scale.

SGLang reads only `r` and `lora_alpha`, drops the weights that it does not know, and looks at
shapes only when the first request comes, which then ends the server.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._base.errors import CompatError, refusal
from ..._releases import Release, changes
from ..updates.checkpoints import Weights
from ..updates.payloads import refuse_nan

if TYPE_CHECKING:
    import torch

_FACTOR = re.compile(r"(?P<module>.+)\.lora_(embedding_)?(?P<side>[AB])(\.\w+)?(\.weight)?")
_PLACE = re.compile(r"(?<![^.])(layers\.\d+\..+|embed_tokens|unembed_tokens|lm_head)$")
_ENCODERS = re.compile(r"vis(ion|ual)|audio")
_PEFT_PREFIX = "base_model.model."
_FROZEN = ".base_layer.weight"  # PEFT saves it for the embedding and the head
# SGLang stacks these, and needs all of a group.
_GROUPS = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))
_USUAL = {"o_proj", "down_proj", "embed_tokens", "lm_head", *_GROUPS[0], *_GROUPS[1]}
_NOT_SERVED = (
    *("use_dora", "lora_bias", "trainable_token_indices", "layer_replication"),
    *("alora_invocation_tokens", "use_qalora", "arrow_config", "use_bdlora", "target_parameters"),
)
_CHANGES_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")
_MERGE = "Merge the adapter into the model, and update the weights instead."


class Adapter(NamedTuple):
    tensors: dict[str, torch.Tensor]
    config: dict[str, Any]  # as in adapter_config.json


class _Module(NamedTuple):
    """The names of its two factors."""

    down: str
    up: str


def as_plain(adapter: Adapter, base: Weights, release: Release) -> Adapter:
    """`adapter` itself, if it is plain. `base` is the model's checkpoint, and may be empty."""
    config = adapter.config
    _check_config(config)
    refuse_nan(list(adapter.tensors.items()))
    modules = _modules_in(adapter.tensors, release)
    by_place = {_place(name.rpartition(".")[0]): name for name in base if name.endswith(".weight")}
    shapes = {p: base[n].shape for p, n in by_place.items() if p and "float" in base[n].dtype}
    ranks = {name: _setting(config, name, "rank_pattern", "r") for name in modules}
    scales = {name: _scale(config, name, ranks[name]) for name in modules}
    rank, scale = max(ranks.values()), max(scales.values(), key=abs)
    tensors = {}
    for name, (down, up) in modules.items():
        a, b = adapter.tensors[down], adapter.tensors[up]
        _check_shapes(name, a, b, ranks[name], shapes.get(_place(name) or ""))
        if ranks[name] != rank:
            a, b = _padded(a, -2, rank - ranks[name]), _padded(b, -1, rank - ranks[name])
        tensors[down], tensors[up] = a, b if scales[name] == scale else b * (scales[name] / scale)
    tensors.update(_zeros_for_partners(modules, tensors, shapes))
    plain = {"r": rank, "target_modules": _targets(config, modules)}
    if scale != config["lora_alpha"] / rank:
        plain["lora_alpha"] = scale * rank
    is_same = all(t is adapter.tensors.get(name) for name, t in tensors.items())
    if is_same and all(config.get(key) == value for key, value in plain.items()):
        return adapter
    unused = {"use_rslora": False, "rank_pattern": {}, "alpha_pattern": {}}
    return Adapter(tensors, {**config, **plain, **unused})


def takes_no_tensors(release: Release) -> CompatError:
    message = (
        f"{release} cannot take an adapter as tensors, or one that must be rewritten to get its "
        "true effect. Use a newer release, or merge it into the model."
    )
    return refusal("unsupported", "tensors", message)


def _check_config(config: Mapping[str, Any]) -> None:
    if lacking := [key for key in ("peft_type", "r", "lora_alpha") if config.get(key) is None]:
        message = f"The adapter's config lacks {', '.join(lacking)}. Give PEFT's whole config."
        raise refusal("invalid", "config", message)
    if config["peft_type"].upper() != "LORA":
        raise _not_served("peft_type", config)
    for key in _NOT_SERVED:
        if config.get(key):
            raise _not_served(key, config)
    if config.get("bias") not in (None, "none"):
        raise _not_served("bias", config)
    if str(config.get("init_lora_weights")).lower().startswith(_CHANGES_THE_BASE):
        message = (
            f"init_lora_weights={config['init_lora_weights']!r} changes the base weights too, and "
            "SGLang would not. Save it as a plain LoRA adapter. If the server has the changed "
            "weights, set init_lora_weights to true."
        )
        raise refusal("unsupported", "init_lora_weights", message)


def _not_served(key: str, config: Mapping[str, Any]) -> CompatError:
    message = f"SGLang cannot serve an adapter with {key}={config[key]!r}. {_MERGE}"
    return refusal("unsupported", key, message)


def _modules_in(tensors: Mapping[str, torch.Tensor], release: Release) -> dict[str, _Module]:
    sides: dict[str, dict[str, list[str]]] = {}
    for name in (name for name in tensors if not name.endswith(_FROZEN)):
        match = _FACTOR.fullmatch(name)
        is_for_experts = ".experts." in name and not release.has(changes.LORA_FOR_EXPERTS)
        if match is None or _place(match["module"]) is None or is_for_experts:
            message = (
                f"{release} would not apply {name}. It takes lora_A and lora_B of the language "
                f"model's layers, and no modules_to_save. {_MERGE}"
            )
            raise refusal("unsupported", name, message)
        sides.setdefault(match["module"], {"A": [], "B": []})[match["side"]].append(name)
    if not sides:
        raise refusal("invalid", "tensors", "The adapter has no lora_A or lora_B weights.")
    for module, names in sides.items():
        if len(names["A"]) != 1 or len(names["B"]) != 1:
            message = f"{module} needs one lora_A and one lora_B. Give one whole adapter."
            raise refusal("invalid", module, message)
    return {module: _Module(*names["A"], *names["B"]) for module, names in sides.items()}


def _place(module: str) -> str | None:
    """Its path in the language model, which is the same in PEFT and in a checkpoint."""
    match = _PLACE.search(module)
    return match[0] if match and not _ENCODERS.search(module[: match.start()]) else None


def _setting(config: Mapping[str, Any], module: str, patterns: str, default: str) -> Any:
    """As in PEFT, the first pattern that matches the end of the module's path decides."""
    path = module.removeprefix(_PEFT_PREFIX)
    for pattern, value in (config.get(patterns) or {}).items():
        if re.fullmatch(rf"(.*\.)?({pattern})", path):
            return value
    return config[default]


def _scale(config: Mapping[str, Any], module: str, rank: int) -> float:
    alpha: float = _setting(config, module, "alpha_pattern", "lora_alpha")
    return alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)


def _check_shapes(
    module: str, a: torch.Tensor, b: torch.Tensor, rank: int, base: tuple[int, ...] | None
) -> None:
    # A fused module may come with one `a` for each of its parts.
    fits = min(a.dim(), b.dim()) >= 2 and b.shape[-1] == rank and a.shape[-2] % rank == 0
    expected = f"the rank {rank} in the config"
    if base is not None and len(base) == 2:
        outputs, inputs = reversed(base) if module.endswith(".embed_tokens") else base
        fits = fits and (a.shape[1:], b.shape[:-1]) == ((inputs,), (outputs,))
        fits = fits and (a.shape[0] == rank or module.rpartition(".")[2] not in _USUAL)
        expected += f" and the model's weight {list(base)}"
    if not fits:
        message = (
            f"The factors of {module} have the shapes {list(a.shape)} and {list(b.shape)}, which "
            f"do not fit {expected}. Give whole tensors, trained for this model."
        )
        raise refusal("invalid", module, message)


def _padded(factor: torch.Tensor, dimension: int, extra: int) -> torch.Tensor:
    import torch

    shape = list(factor.shape)
    shape[dimension] = extra
    return torch.cat([factor, factor.new_zeros(shape)], dimension)


def _zeros_for_partners(
    modules: Mapping[str, _Module],
    tensors: Mapping[str, torch.Tensor],
    shapes: Mapping[str, tuple[int, ...]],
) -> dict[str, torch.Tensor]:
    zeros = {}
    for name, (down, up) in modules.items():
        parent, _, kind = name.rpartition(".")
        partners = [f"{parent}.{other}" for group in _GROUPS if kind in group for other in group]
        for partner in partners:
            shape = shapes.get(_place(partner) or "")
            if shape is not None and partner not in modules:
                a, b = tensors[down], tensors[up]
                zeros[down.replace(name, partner)] = a.new_zeros(a.shape)
                zeros[up.replace(name, partner)] = b.new_zeros(shape[0], b.shape[-1])
    return zeros


def _targets(config: Mapping[str, Any], modules: Mapping[str, _Module]) -> list[str]:
    """SGLang compares only a list with the modules for which it has memory."""
    kinds = {name.rpartition(".")[2] for name in modules}
    given = config.get("target_modules")
    if given is None or isinstance(given, str):
        return sorted(kinds)
    return [*given, *sorted(kinds & _USUAL - {name.rpartition(".")[2] for name in given})]
