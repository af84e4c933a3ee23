"""Whether SGLang falls short of the reference by more than rounding explains, and the report."""

from __future__ import annotations

import json
import math
from collections import Counter
from typing import Any, NamedTuple

from .speculation import Answer, Steps

# Rounding decides between a draft's two best tokens for up to this share of the tokens. Each such
# token costs or saves at most one pass, so the difference grows like a random walk.
_CLOSE_CALLS = 0.01
_DEVIATIONS = 3
_ALWAYS_ALLOWED = 0.01  # of the passes: coarse numbers, such as FP8, cost a little on average
_COARSE = 0.05  # a tolerance above this would hide faults that matter


class Comparison(NamedTuple):
    """Both sides wrote the same answers, so only their numbers of passes can differ."""

    answers: list[Answer]
    expected: list[Steps]
    proposals: int

    @property
    def tokens(self) -> int:
        return sum(answer.decoded for answer in self.answers)

    @property
    def served_passes(self) -> int:
        return sum(answer.served.total for answer in self.answers)

    @property
    def expected_passes(self) -> int:
        return sum(steps.total for steps in self.expected)

    @property
    def expected_length(self) -> float:
        return self.tokens / self.expected_passes

    @property
    def allowed_passes(self) -> float:
        """Noise goes both ways, so the answers in which SGLang was ahead show if there is more."""
        pairs = zip(self.answers, self.expected, strict=True)
        leads = [max(steps.total - answer.served.total, 0) for answer, steps in pairs]
        variance = max(_CLOSE_CALLS * self.tokens, 2 * sum(lead**2 for lead in leads))
        return _ALWAYS_ALLOWED * self.expected_passes + _DEVIATIONS * math.sqrt(variance)

    @property
    def tolerance(self) -> float:
        """The share of the expected accept length that SGLang may lose."""
        return self.allowed_passes / (self.expected_passes + self.allowed_passes)

    @property
    def falls_short(self) -> bool:
        return self.served_passes > self.expected_passes + self.allowed_passes

    def is_clearly_better_than(self, other: Comparison) -> bool:
        """Of two references, on the same answers."""
        return other.expected_passes > self.expected_passes + self.allowed_passes

    def doubt(self) -> str | None:
        """Why a fault might not have shown."""
        if self.served_passes < (1 - _COARSE) * self.expected_passes:
            return (
                "SGLang does better than the reference, so the draft was not trained as its config "
                "says, or the reference misreads it."
            )
        gain = 1 - self.expected_passes / self.tokens
        if gain < 2 * min(self.tolerance, _COARSE):
            return (
                "The draft is too weak on these prompts for a fault to show. Give --prompts like "
                "its training data, and check that its config names the layers of its training."
            )
        if self.tolerance > _COARSE:
            return (
                f"The sample is too small to show a loss below {self.tolerance:.0%}. "
                "Give more prompts, or a larger --max-new-tokens."
            )
        return None


class Report(NamedTuple):
    setup: dict[str, object]
    comparison: Comparison
    failure: str | None  # why SGLang could not serve the draft
    notes: list[str]

    @property
    def ok(self) -> bool:
        return self.failure is None and not self.comparison.falls_short

    def as_json(self) -> str:
        comparison = self.comparison
        values = {
            "ok": self.ok,
            "conclusive": not self.ok or comparison.doubt() is None,
            "verdict": self._verdict(),
            **self.setup,
            "prompts": len(comparison.answers),
            "tokens": comparison.tokens,
            "accept_length": self._accept_length(),
            "expected_accept_length": comparison.expected_length,
            "tolerance": comparison.tolerance,
            "by_position": self._by_position(),
            "notes": self.notes,
        }
        return json.dumps(values, indent=2)

    def as_text(self) -> str:
        comparison = self.comparison
        lines = [f"{name}: {value}" for name, value in self.setup.items()]
        lines.append(f"sample: {len(comparison.answers)} answers, {comparison.tokens} tokens")
        lines += ["", f"{'':14}{'SGLang':>9}{'expected':>10}"]
        for row in self._by_position():
            lines.append(
                _line(f"position {row['position']}", row["accepted"], row["expected"], ".1%")
            )
        expected = comparison.expected_length
        lines += [_line("accept length", self._accept_length(), expected, ".2f"), ""]
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes), self._verdict()])

    def _accept_length(self) -> float | None:
        return None if self.failure else self.comparison.tokens / self.comparison.served_passes

    def _by_position(self) -> list[dict[str, Any]]:
        answers, expected, proposals = self.comparison
        served = [answer.served for answer in answers]
        return [
            {
                "position": position,
                "accepted": _share_reaching(position, served),
                "expected": _share_reaching(position, expected),
            }
            for position in range(1, proposals + 1)
        ]

    def _verdict(self) -> str:
        comparison = self.comparison
        if self.failure:
            return f"SGLang serves the target alone, but NOT with this draft. {self.failure}"
        if comparison.falls_short:
            loss = 1 - comparison.expected_passes / comparison.served_passes
            return (
                f"SGLang does NOT serve the draft as it was trained: its accept length is "
                f"{loss:.1%} short, and the tolerance is {comparison.tolerance:.1%}. "
                "Run `sglang-compat draft check` for the known causes, or try another release."
            )
        if doubt := comparison.doubt():
            return f"No fault was found, but this run proves little. {doubt}"
        return f"SGLang serves the draft as it was trained, within {comparison.tolerance:.1%}."


def _share_reaching(position: int, of_answers: list[Steps]) -> float | None:
    """The share of the passes that accepted at least this many proposals."""
    counts: Counter[int] = Counter()
    for steps in of_answers:
        if steps.by_accepted is None:
            return None
        counts += steps.by_accepted
    return sum(n for accepted, n in counts.items() if accepted >= position) / counts.total()


def _line(title: str, served: float | None, expected: float, form: str) -> str:
    shown = "-" if served is None else format(served, form)
    return f"{title:14}{shown:>9}{expected:>10{form}}"
