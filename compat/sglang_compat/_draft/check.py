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

    @property
    def mendable(self) -> list[Problem]:
        return [Problem("invalid", (mend.name,), mend.fault) for mend in self.mends]

    def problems(self, release: Release) -> tuple[Problem, ...]:
        return (*self.refusals, *self.mendable, *self.repairs.problems(release))


def check_draft(
    draft: Model, target: Model | None = None, release: ReleaseLike | None = None
) -> tuple[Problem, ...]:
    """Why a stock server of `release` would not serve the draft as it was trained, if at all.

    It needs no torch and downloads no weights. What it could not check is given as a warning.

    Args:
        draft: A folder, a hub id, a config's file, or a config.
        target: The same for the target. With it, the draft is also checked against that model.
        release: The default is the installed one.
    """
    chosen, read = get_release(release), read_draft(draft)
    facts = None if target is None else read_target(target)
    for note in unchecked(read):
        warn(note)
    return problems_of(read, facts, chosen)


def problems_of(draft: Draft, target: TargetFacts | None, release: Release) -> tuple[Problem, ...]:
    return assess(draft, target, release).problems(release)


def assess(draft: Draft, target: TargetFacts | None, release: Release) -> Assessment:
    refusals = [*fit.problems(draft, target), *doubts.problems(draft, target)]
    refusals += support.problems(draft, target, release)
    if not drafts.has(release, f"{draft.algorithm} drafts", draft.architecture):
        return Assessment(refusals, [], Repairs())
    mends = mends_for(draft, target, release)
    return Assessment(refusals, mends, repairs_for(draft, target, release))


def unchecked(draft: Draft) -> Iterator[str]:
    has_files = draft.source and not draft.source.is_only_a_config and not draft.lacks_weights
    if not draft.is_usual:
        yield f"Of a {draft.architecture}, only the architecture and the layers are checked."
    elif has_files and draft.stored is None:
        yield "The weights were not checked: their headers cannot be read from here."
    elif draft.stored and "d2t" in draft.stored and draft.tokens is None:
        yield "The values of d2t were not checked: that needs a local safetensors file."
