"""A draft's rotary embedding, which configs spell in two ways."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._base.errors import refusal
from .._releases import Release, drafts
from .files import Config

KEYS = ("rope_theta", "rope_scaling", "rope_parameters")
DEFAULT_BASE = 10000.0
_NOT_SCALING = ("rope_theta", "rope_type", "type")


class Rope(NamedTuple):
    base: float
    scaling: dict[str, Any] | None

    def __str__(self) -> str:
        kind = f"{self.scaling['rope_type']} scaling" if self.scaling else "no scaling"
        return f"the base {self.base:,.0f} and {kind}"


def trained(config: Config) -> Rope:
    new, old = _as_trained(config.get("rope_parameters")), _as_trained(config.get("rope_scaling"))
    bases = {part["rope_theta"] for part in (config, new, old) if part.get("rope_theta")}
    if len(bases) > 1:
        message = (
            f"The draft's config has two rope bases, {' and '.join(map(str, sorted(bases)))}, and "
            "releases differ in which they use. Give each rope_theta the one used in training."
        )
        raise refusal("conflict", "rope_theta", message)
    if new and old and _scaling(new) != _scaling(old):
        message = (
            "In the draft's config, rope_scaling and rope_parameters disagree. Delete the one that "
            "was not used in training."
        )
        raise refusal("conflict", "rope_scaling", message)
    return Rope(bases.pop() if bases else DEFAULT_BASE, _scaling(new or old))


def refuse_unread_scaling(config: Config) -> None:
    """Transformers 4 keeps `rope_parameters` in a config, but its models do not read them."""
    if config.get("rope_scaling", True) is None and trained(config).scaling:
        message = (
            "The draft's config has scaling in rope_parameters, but rope_scaling is None, and that "
            "is what Transformers 4 trains with. If the draft was trained without scaling, delete "
            "rope_parameters. Otherwise, give rope_scaling too."
        )
        raise refusal("conflict", "rope_scaling", message)


def served(config: Config, release: Release) -> Rope:
    """What this release, with its version of Transformers, makes of the config."""
    base = config.get("rope_theta") or DEFAULT_BASE
    parameters = config.get("rope_scaling") or {}
    if release.has(drafts.READS_ROPE_PARAMETERS):
        parameters = parameters or config.get("rope_parameters") or {}
        base = parameters.get("rope_theta") or base
    return Rope(base, _scaling(parameters))


def in_every_spelling(config: Config) -> Config:
    rope = trained(config)
    parameters = {"rope_type": "default", **(rope.scaling or {}), "rope_theta": rope.base}
    return {
        "rope_theta": rope.base,
        "rope_scaling": _as_trained(config.get("rope_scaling")) or rope.scaling,
        "rope_parameters": {**parameters, **_as_trained(config.get("rope_parameters"))},
    }


def is_untruncated(config: Config) -> bool:
    """Whether YaRN's ramp between the scaled and the plain frequencies is not rounded."""
    scaling = trained(config).scaling or {}
    return scaling.get("rope_type") == "yarn" and scaling.get("truncate") is False


def yarn_gain(scaling: Mapping[str, Any]) -> float:
    """What training multiplies the queries and the keys by."""

    def gain(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(scaling.get("factor") or 1, 1))

    derived = gain(scaling.get("mscale") or 1) / gain(scaling.get("mscale_all_dim") or 0)
    return float(scaling.get("attention_factor") or derived)


def needed_attn_factor(config: Config, release: Release) -> float | None:
    """SGLang multiplies its own YaRN gain by that key. None if it gets the trained one as it is."""
    scaling = trained(config).scaling
    if not scaling or scaling["rope_type"] != "yarn":
        return None
    weights = ("mscale", "mscale_all_dim")
    has_both = all(scaling.get(key) is not None for key in weights)
    read = (
        ("factor", *weights) if has_both and release.has(drafts.YARN_READS_MSCALE) else ("factor",)
    )
    needed = yarn_gain(scaling) / yarn_gain({key: scaling.get(key) for key in read})
    return None if math.isclose(needed, scaling.get("attn_factor", 1), rel_tol=1e-3) else needed


def _as_trained(parameters: dict[str, Any] | None) -> dict[str, Any]:
    """Trainers scale a dynamic rope only beyond the context. SGLang scales it at every position."""
    if parameters and _kind(parameters) == "dynamic":
        base = {key: value for key, value in parameters.items() if key == "rope_theta"}
        return {"rope_type": "default", **base}
    return parameters or {}


def _kind(parameters: dict[str, Any]) -> str:
    return str(parameters.get("rope_type") or parameters.get("type") or "default")


def _scaling(parameters: dict[str, Any]) -> dict[str, Any] | None:
    kind = _kind(parameters)
    rest = {key: value for key, value in parameters.items() if key not in _NOT_SCALING}
    if kind in ("default", "mrope"):
        return {"rope_type": "default", **rest} if "mrope_section" in rest else None
    return {"rope_type": kind, **rest}
