"""What each release reads from a draft, and how it serves one.

`python -m matrix add` writes the table from the wheels. The dated changes are what it cannot see.
"""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from . import catalogue
from .changes import DatedChange
from .release import Release

PATH = os.path.join(catalogue.FOLDER, "drafts.json")
NO_LAST_LAYER = "targets without their last layer"
# By section and name, the releases in which it appears and disappears, in turns.
Table = dict[str, dict[str, list[str]]]

POSITIONS_ARE_TOO_HIGH = DatedChange(
    "0.5.1", "the EAGLE worker adds 1 to the draft's positions before each step", until="0.5.12"
)
MROPE_POSITIONS_ADVANCE = DatedChange("0.5.21", "a draft's M-RoPE positions advance at each step")
READS_ROPE_PARAMETERS = DatedChange("0.5.10", "a draft's rope_parameters are read")
LOSES_ROPE_BASE = DatedChange(
    "0.5.6.post1", "models read a rope_theta that its Transformers removes", until="0.5.6.post2"
)
YARN_READS_MSCALE = DatedChange("0.5.16", "YaRN reads mscale and mscale_all_dim")
YARN_READS_TRUNCATE = DatedChange("0.5.7", "YaRN reads truncate")
EAGLE3_SHARES_THE_HEAD = DatedChange("0.5.2", "an EAGLE3 draft may use the target's head")
EAGLE3_HAS_ANY_SIZE = DatedChange(
    "0.5.12", "an EAGLE3 draft may have several layers, and take any number of the target's"
)
DFLASH_IGNORES_ROPE_BASE = DatedChange(
    "0.5.11", "DFlash looks for rope_theta, which Transformers 5 removes", until="0.5.13"
)
DFLASH_READS_OUTER_MASK_TOKEN = DatedChange("0.5.18", "DFlash reads a top-level mask_token_id")
STATES_HOLD_VISUAL_FEATURES = DatedChange(
    "0.5.19", "Qwen3-VL's first layers are captured after the visual features are added"
)
DSPARK_READS_SPECULATORS = DatedChange("1.0.1", "a DSparkDraftModel may be in speculators' format")


class TargetFault(NamedTuple):
    """Something unusual in how a server takes states from some targets."""

    architectures: tuple[str, ...]  # how their names start
    algorithms: tuple[str, ...]
    change: DatedChange

    def holds(self, architecture: str, algorithm: str, release: Release) -> bool:
        applies = architecture.startswith(self.architectures) and algorithm in self.algorithms
        return applies and release.has(self.change)


_ALL = ("eagle3", "dflash", "dspark")
_DEEPSEEK = ("DeepseekV2", "DeepseekV3", "Glm4MoeLite", "GlmMoeDsa", "KimiK25", "MistralLarge")
_SHIFTS_ONLY_FROM_ONE = TargetFault(
    _DEEPSEEK, ("eagle3",), DatedChange("0.5.13", "ids name layers' inputs, unless the first is 1")
)
_NEVER_SHIFTS = TargetFault(
    ("Qwen3_5ForCausalLM", "Qwen3_5MoeForCausalLM"),
    ("dflash", "dspark"),
    DatedChange("0.5.18", "ids name layers' inputs", until="0.5.22"),
)
SERVES_LAST_LAYER = TargetFault(
    ("GptOss",), _ALL, DatedChange("0.5.17", "the last layer's output can be captured")
)
_WRONG_STATES = (
    TargetFault(
        ("Qwen2_5_VL",),
        ("eagle3",),
        DatedChange("0.5.5.post3", "computes the draft's states and drops them", until="0.5.6"),
    ),
    TargetFault(("Gemma3",), _ALL, DatedChange("0.5.17", "gives the draft wrong states")),
    TargetFault(
        ("Gemma4",),
        _ALL,
        DatedChange("0.5.12", "gives the draft wrong states on CUDA", until="0.5.22"),
    ),
    TargetFault(
        ("Qwen3_5",), ("eagle3",), DatedChange("0.5.11", "selects no layer", until="0.5.22")
    ),
    TargetFault(
        ("Qwen3VLForConditionalGeneration",),
        ("dflash", "dspark"),
        DatedChange("0.5.11", "has a DFlash hook that raises an error"),
    ),
)
TARGET_FAULTS = (_SHIFTS_ONLY_FROM_ONE, _NEVER_SHIFTS, SERVES_LAST_LAYER, *_WRONG_STATES)


@cache
def table() -> Table:
    with open(PATH, "rb") as file:
        loaded: Table = json.load(file)
    return loaded


def has(release: Release, section: str, name: str) -> bool:
    turns = table().get(section, {}).get(name, ())
    return sum(map(release.since, turns)) % 2 == 1


def releases_with(section: str, name: str) -> list[str]:
    return catalogue.between_turns(table().get(section, {}).get(name, ()))


def wrong_states(architecture: str, algorithm: str, release: Release) -> str | None:
    """What the target's code does in place of giving the draft its states."""
    faults = (fault for fault in _WRONG_STATES if fault.holds(architecture, algorithm, release))
    return next((fault.change.what for fault in faults), None)


def may_name_inputs(architecture: str) -> bool:
    """Whether some release takes an id for a layer's input, so that the depth is an id too."""
    faults = (_SHIFTS_ONLY_FROM_ONE, _NEVER_SHIFTS, SERVES_LAST_LAYER)
    return any(architecture.startswith(fault.architectures) for fault in faults)


def captured_by(
    ids: Sequence[int], architecture: str, algorithm: str, release: Release
) -> tuple[int, ...]:
    """The layers whose outputs a server captures, with these ids in the draft's config."""
    faults = (_NEVER_SHIFTS,) if ids[0] == 1 else (_NEVER_SHIFTS, _SHIFTS_ONLY_FROM_ONE)
    names_inputs = any(fault.holds(architecture, algorithm, release) for fault in faults)
    return tuple(layer - 1 if names_inputs else layer for layer in ids)
