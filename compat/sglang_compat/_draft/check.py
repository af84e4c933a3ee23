"""`check_draft`: whether a stock release would serve a draft as it was trained."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from .._base.errors import Problem, warn
from .._releases import Release, ReleaseLike, drafts, get_release
from . import doubts, fit, support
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


def check_draft(
    draft: Model, target: Model | None = None, release: ReleaseLike | None = None
) -> tuple[Problem, ...]:
    """Why a stock server of `release` would not serve the draft as it was trained, if at all.

    `draft` and `target` are each a folder, a hub id, a config's file, or a config. No weights are
    loaded or downloaded, and SGLang need not be installed if `release` is given.
    """
    chosen, read = get_release(release), read_draft(draft)
    facts = None if target is None else read_target(target)
    for note in unchecked(read):
        warn(note)
    return problems_of(read, facts, chosen)


def problems_of(draft: Draft, target: TargetFacts | None, release: Release) -> tuple[Problem, ...]:
    found = assess(draft, target, release)
    mendable = (mend.problem() for mend in found.mends)
    repairable = found.repairs.problems(release)
    return (*fit.lacks_weights(draft), *found.refusals, *mendable, *repairable)


def assess(draft: Draft, target: TargetFacts | None, release: Release) -> Assessment:
    refusals = [*fit.problems(draft, target), *doubts.problems(draft, target)]
    refusals += support.problems(draft, target, release)
    if not drafts.has(release, f"{draft.algorithm} drafts", draft.architecture):
        return Assessment(refusals, [], Repairs())
    mends = mends_for(draft, target, release)
    return Assessment(refusals, mends, repairs_for(draft, target, release))


def unchecked(draft: Draft) -> Iterator[str]:
    source = draft.source
    if not draft.is_usual:
        yield f"Of a {draft.architecture}, only the architecture and the layers are checked."
    elif source and not source.is_only_a_config and not fit.lacks_weights(draft):
        if draft.stored is None:
            yield "The weights were not checked: their headers cannot be read from here."
        elif "d2t" in draft.stored and draft.offsets is None:
            yield "The values of d2t were not checked: that needs a local safetensors file."
