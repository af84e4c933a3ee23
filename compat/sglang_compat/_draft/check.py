"""`check_draft`: whether a stock release would serve a draft as it was trained."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from .._base.errors import Problem, warn
from .._releases import Release, ReleaseLike, drafts, every_release, get_release
from . import fit, layer_ids, rope, support
from .formats import is_speculators
from .mends import Mend, mends_for
from .reading import Draft, TargetFacts, read_draft, read_target
from .repairs import Repairs, repairs_for

if TYPE_CHECKING:
    from transformers import PretrainedConfig

Model: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any] | PretrainedConfig"


class Assessment(NamedTuple):
    """A draft on one release, by what can be done about each fault."""

    refusals: list[Problem]
    mends: list[Mend]
    repairs: Repairs
    losses: list[Problem]  # too small to refuse the draft for


def check_draft(
    draft: Model, target: Model | None = None, release: ReleaseLike | None = None
) -> tuple[Problem, ...]:
    """Why a stock server of `release` would not serve the draft as it was trained, if at all.

    `draft` and `target` are each a folder, a hub id, a config's file, or a config. No weights are
    loaded or downloaded, and SGLang need not be installed if `release` is given.
    """
    chosen, read = get_release(release), read_draft(draft)
    facts = None if target is None else read_target(target)
    for note in (*doubts(read, facts), *unchecked(read)):
        warn(note)
    return problems_of(read, facts, chosen)


def problems_of(draft: Draft, target: TargetFacts | None, release: Release) -> tuple[Problem, ...]:
    found = assess(draft, target, release)
    mendable = (mend.problem() for mend in found.mends)
    repairable = found.repairs.problems(release)
    return (*fit.lacks_weights(draft), *found.refusals, *mendable, *repairable, *found.losses)


def assess(draft: Draft, target: TargetFacts | None, release: Release) -> Assessment:
    obstacles = support.problems(draft, target, release)
    refusals = [*fit.problems(draft, target), *obstacles]
    if not drafts.has(release, f"{draft.algorithm} drafts", draft.architecture):
        return Assessment(refusals, [], Repairs(), [])
    mends = mends_for(draft, target, release)
    losses = list(_losses(draft, release))
    return Assessment(refusals, mends, repairs_for(draft, release), losses)


def _losses(draft: Draft, release: Release) -> Iterator[Problem]:
    has_mrope = "mrope_section" in (rope.trained(draft.config).scaling or ())
    if (
        draft.algorithm == "eagle3"
        and has_mrope
        and not release.has(drafts.MROPE_POSITIONS_ADVANCE)
    ):
        message = (
            f"{release} does not advance the draft's M-RoPE positions after step 2, so later steps "
            f"are accepted less often. Use {drafts.MROPE_POSITIONS_ADVANCE.since} or later."
        )
        yield Problem("unsupported", ("mrope_section",), message)


def doubts(draft: Draft, target: TargetFacts | None) -> Iterator[str]:
    """Where the files have two possible meanings. Each is taken in SGLang's."""
    verify = "`sglang-compat draft verify` shows which is right."
    names = draft.stored or ("midlayer.",)
    is_from_elsewhere = is_speculators(draft.written) or "_torchspec_version" in draft.written
    may_be_specforges = any(name.startswith("midlayer.") for name in names)
    if draft.written.get("norm_output") and may_be_specforges and not is_from_elsewhere:
        yield (
            "With norm_output, SGLang gives each step the normed state of the step before. "
            "SpecForge has a key of that name, but may have trained on the state before the norm: "
            f"then set norm_output to false. {verify}"
        )
    places = (draft.config, draft.config.get("rope_parameters") or {})
    if draft.is_usual and any(
        part.get("partial_rotary_factor") not in (None, 1) for part in places
    ):
        yield (
            "With partial_rotary_factor, SGLang may rotate only a part of each head. SpecForge and "
            "TorchSpec ignore that key: remove it if one of them trained the draft."
        )
    if target and draft.layers and not draft.layers_are_sure:
        hook = (draft.layers, target.architecture, draft.algorithm)
        meanings = {drafts.captured_by(*hook, release) for release in every_release()}
        if len(meanings) > 1:
            either = " or ".join(str(list(layers)) for layers in sorted(meanings))
            yield (
                f"For {target.architecture}, the draft's layer ids select the layers {either}, by "
                f"release. Add the ones that it was trained on to its config, as "
                f"{layer_ids.OWN_KEY}. {verify}"
            )


def unchecked(draft: Draft) -> Iterator[str]:
    source = draft.source
    if not draft.is_usual:
        yield f"Of a {draft.architecture}, only the architecture and the layers are checked."
    elif source and not source.is_only_a_config and not fit.lacks_weights(draft):
        if draft.stored is None:
            yield "The weights were not checked: their headers cannot be read from here."
        elif "d2t" in draft.stored and draft.offsets is None:
            yield "The values of d2t were not checked: that needs a local safetensors file."
