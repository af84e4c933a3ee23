"""Keys that mean different things to different trainers or releases. A guess could be wrong."""

from __future__ import annotations

from collections.abc import Iterator

from .._base.errors import Problem
from .._releases import every_release
from . import layer_ids, rope
from .formats import CONFIRMED_KEY, is_speculators
from .reading import Draft, TargetFacts

_VERIFY = "`sglang-compat draft verify` shows which is right."


def problems(draft: Draft, target: TargetFacts | None) -> Iterator[Problem]:
    for key, doubt in _keys_in_doubt(draft):
        if key not in (draft.config.get(CONFIRMED_KEY) or ()):
            remedy = f'If training did as SGLang does, add "{CONFIRMED_KEY}": ["{key}"].'
            yield Problem("conflict", (key,), f"{doubt} {remedy}")
    if target and draft.layers:
        meanings = {draft.layers_on(release, target.architecture) for release in every_release()}
        if len(meanings) > 1:
            either = " or ".join(str(list(layers)) for layers in sorted(filter(None, meanings)))
            message = (
                f"For {target.architecture}, the draft's layer ids select the layers {either}, by "
                f"release. Add the ones that it was trained on to its config, as "
                f"{layer_ids.OWN_KEY}. {_VERIFY}"
            )
            yield Problem("conflict", (layer_ids.OWN_KEY,), message)


def _keys_in_doubt(draft: Draft) -> Iterator[tuple[str, str]]:
    if not draft.is_usual:
        return
    if draft.config.get("norm_output") and _may_be_specforges(draft):
        doubt = (
            "With norm_output, SGLang gives each step the normed state of the step before, but "
            f"SpecForge trains on the state before the norm. {_VERIFY} For SpecForge's meaning, "
            "set norm_output to false in the draft's config."
        )
        yield "norm_output", doubt
    if draft.config.get("partial_rotary_factor") not in (None, 1):
        doubt = (
            "With partial_rotary_factor, SGLang rotates only a part of each head. SpecForge and "
            "TorchSpec ignore that key: remove it if one of them trained the draft."
        )
        yield "partial_rotary_factor", doubt
    is_eagle3 = draft.algorithm == "eagle3"
    if is_eagle3 and rope.is_untruncated(draft.config) and not is_speculators(draft.written):
        doubt = (
            "With truncate set to false, SGLang computes other YaRN frequencies. SpecForge and "
            "TorchSpec ignore that key: remove it if one of them trained the draft."
        )
        yield "truncate", doubt


def _may_be_specforges(draft: Draft) -> bool:
    """Its files do not say who wrote them."""
    if draft.algorithm != "eagle3" or is_speculators(draft.written):
        return False
    has_its_names = draft.stored is None or any("midlayer." in name for name in draft.stored)
    return has_its_names and "_torchspec_version" not in draft.written
