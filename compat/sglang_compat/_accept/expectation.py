"""What the draft should reach. Where its config has two meanings, the draft shows which is true."""

from __future__ import annotations

from typing import NamedTuple

import torch
from transformers import PretrainedConfig

from .._draft.formats import CONFIRMED_KEY
from .._draft.layer_ids import OWN_KEY, Layers
from .._draft.reading import Draft
from .._model import layers as layer_rules
from .._releases import every_release, get_release
from .._target.verify.output import step
from .progress import counted
from .reference import Reference
from .report import Comparison
from .speculation import Answer, replay
from .states import Captured


class Meaning(NamedTuple):
    layers: Layers
    as_in_specforge: bool  # of norm_output


def possible_layers(draft: Draft, config: PretrainedConfig) -> list[Layers]:
    """For a few targets, releases take the same ids for different layers. This one's are first."""
    releases = (get_release(), *every_release())
    choices = dict.fromkeys(draft.layers_on(each, config.architectures[0]) for each in releases)
    depth = config.get_text_config().num_hidden_layers
    fitting = [ids for ids in choices if ids and min(ids) >= 0 and max(ids) < depth]
    by_default = None if draft.algorithm == "eagle3" else draft.config["num_hidden_layers"]
    return fitting or [layer_rules.select(draft.layers, by_default, depth)]


class Expectation(NamedTuple):
    reference: Reference
    captured: Captured
    device: torch.device
    answers: list[Answer]
    proposals: int

    def best(self, choices: list[Layers], notes: list[str]) -> tuple[Layers, Comparison]:
        """Another meaning than SGLang's counts only if the draft does clearly better with it."""
        norms = (False, True) if self.reference.has_two_meanings else (False,)
        meanings = [Meaning(layers, norm) for layers in choices for norm in norms]
        compared = {meaning: self._compare(meaning) for meaning in meanings}
        usual, best = meanings[0], min(meanings, key=lambda each: compared[each].expected_passes)
        if not compared[best].is_clearly_better_than(compared[usual]):
            best = usual
        others = [compared[each] for each in meanings if each.layers != best.layers]
        if others and all(map(compared[best].is_clearly_better_than, others)):
            notes.append(
                f"The draft does best on the layers {list(best.layers)}. Add them to its config as "
                f"{OWN_KEY}, since releases read its layer ids differently."
            )
        if self.reference.has_two_meanings and (self.reference.norm_output or best.as_in_specforge):
            notes.append(self._on_norm_output(*(compared[Meaning(best.layers, n)] for n in norms)))
        return best.layers, compared[best]

    def _on_norm_output(self, sglangs: Comparison, specforges: Comparison) -> str:
        if sglangs.is_clearly_better_than(specforges):
            advice = f"Keep norm_output, and list it under {CONFIRMED_KEY} in the config."
        elif not specforges.is_clearly_better_than(sglangs):
            advice = "This sample cannot tell them apart. More prompts or more steps may."
        elif self.reference.norm_output:
            advice = "Set norm_output to false in the draft's config."
        else:
            advice = "SGLang always puts the norm before the head. Train with norm_output true."
        return (
            f"The draft should reach {sglangs.expected_length:.2f} with SGLang's meaning of "
            f"norm_output, and {specforges.expected_length:.2f} with SpecForge's. {advice}"
        )

    def _compare(self, meaning: Meaning) -> Comparison:
        expected = []
        with step("Running the reference"), torch.no_grad():
            model = self.reference.model(
                self.captured.shared, self.device, as_in_specforge=meaning.as_in_specforge
            )
            rows = zip(self.answers, self.captured.states, strict=True)
            for answer, by_layer in counted(rows, len(self.answers)):
                tokens = torch.tensor(answer.tokens, device=self.device)
                states = torch.cat([by_layer[layer] for layer in meaning.layers], dim=1)
                propose = model.read(tokens, states.to(self.device))
                expected.append(replay(answer, propose, self.proposals))
        return Comparison(self.answers, expected, self.proposals)
