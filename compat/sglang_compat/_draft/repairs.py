"""Faults in SGLang's own code that no config mends. They are repaired inside each scheduler."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from .._base.errors import Problem
from .._releases import Release, drafts
from .._runtime.inspection import wrap_method
from .._runtime.symbols import optional, sglang
from . import rope, visual_features, weights
from .reading import Draft, TargetFacts

_EAGLE_WORKERS = ("speculative.eagle_worker", "speculative.eagle_worker_v2")
_MODELS = {
    "eagle3": "models.llama_eagle3.LlamaForCausalLMEagle3",
    "dflash": "models.dflash.DFlashDraftModel",
    "dspark": "models.dspark.Qwen3DSparkModel",
}
_DFLASH_ROPE_BASE = 1e6
Original = Callable[..., object]


@dataclass(frozen=True)
class Repairs:
    """Call it in each scheduler, before the models load."""

    positions: bool = False
    visual_change: int = 0
    rope_base: float | None = None
    attn_factor: float | None = None
    model: str = ""
    renames: tuple[tuple[str, str], ...] = ()
    targets_keys: tuple[str, ...] = ()  # overrides that SGLang would apply to the draft too

    def __call__(self, _server_args: object) -> None:
        if self.positions:
            _lower_positions()
        if self.visual_change:
            visual_features.change_states(self.visual_change)
        if self.renames:
            wrap_method(sglang(self.model), "load_weights", self._with_names)
        if self.targets_keys or self.rope_base is not None or self.attn_factor is not None:
            wrap_method(sglang("configs.model_config.ModelConfig"), "__init__", self._as_trained)

    def _as_trained(self, build: Original, config: Any, *args: object, **kwargs: Any) -> None:
        if not kwargs.get("is_draft_model"):
            build(config, *args, **kwargs)
            return
        overrides = json.loads(kwargs.pop("model_override_args", None) or "{}")
        kept = {key: value for key, value in overrides.items() if key not in self.targets_keys}
        build(config, *args, model_override_args=json.dumps(kept), **kwargs)
        if self.rope_base is not None:
            config.hf_config.rope_theta = self.rope_base
        if self.attn_factor is not None:
            config.hf_config.rope_scaling["attn_factor"] = self.attn_factor

    def _with_names(
        self, load: Original, model: object, weights: Iterable[tuple[str, object]]
    ) -> object:
        names = dict(self.renames)
        return load(model, ((names.get(name, name), tensor) for name, tensor in weights))

    def problems(self, release: Release) -> list[Problem]:
        faults = {}
        if self.positions:
            faults["positions"] = "gives the draft positions that are one too high after step 1"
        if self.visual_change:
            faults[visual_features.KEY] = "gives the draft other states for images than in training"
        if self.rope_base is not None:
            used = f"{_DFLASH_ROPE_BASE:,.0f} for DFlash"
            if release.has(drafts.LOSES_ROPE_BASE):
                used = f"{rope.DEFAULT_BASE:,.0f}"
            faults["rope_theta"] = f"uses the rope base {used}, not {self.rope_base:,.0f}"
        if self.attn_factor is not None:
            faults["attn_factor"] = (
                "scales the draft's YaRN attention in another way than training did, unless its "
                f"rope has the attn_factor {self.attn_factor:.4g}"
            )
        if self.renames:
            stored, taken = self.renames[0]
            faults[stored] = f"skips {stored} and weights like it, as it looks for {taken}"
        remedy = "Start it with sglang-compat, which repairs that"
        return [
            Problem("unsupported", (name,), f"Stock {release} {fault}. {remedy}.")
            for name, fault in faults.items()
        ]


def repairs_for(draft: Draft, target: TargetFacts | None, release: Release) -> Repairs:
    positions = draft.algorithm == "eagle3" and release.has(drafts.POSITIONS_ARE_TOO_HIGH)
    repairs = Repairs(positions, visual_features.needed_change(draft, target, release))
    if release.has(drafts.LOSES_ROPE_BASE):
        base = rope.trained(draft.config).base
        repairs = replace(repairs, rope_base=None if base == rope.DEFAULT_BASE else base)
    if not draft.is_usual:
        return repairs
    repairs = replace(repairs, attn_factor=rope.needed_attn_factor(draft.config, release))
    base = rope.trained(draft.config).base
    ignores_base = draft.algorithm == "dflash" and release.has(drafts.DFLASH_IGNORES_ROPE_BASE)
    if ignores_base and base != _DFLASH_ROPE_BASE:
        repairs = replace(repairs, rope_base=base)
    if renames := weights.renamed_for(draft.stored or (), draft.algorithm, release):
        repairs = replace(repairs, model=_MODELS[draft.algorithm], renames=tuple(renames.items()))
    return repairs


def _lower_positions() -> None:
    for module in filter(None, map(optional, _EAGLE_WORKERS)):
        for worker in vars(module).values():
            is_own = inspect.isclass(worker) and worker.__module__ == module.__name__
            if is_own and "draft_forward" in vars(worker) and _adds_first(worker.draft_forward):
                wrap_method(worker, "draft_forward", _from_one_lower)


def _adds_first(draft_forward: Original) -> bool:
    """A patched build may have the later order already."""
    source = inspect.getsource(draft_forward)
    return 0 <= source.find("positions.add_(1)") < source.find("runner.forward(")


def _from_one_lower(draft_forward: Original, worker: object, batch: Any) -> object:
    batch.positions.sub_(1)  # in place, so that a CUDA graph records it
    return draft_forward(worker, batch)
