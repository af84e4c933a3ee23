"""Speculative decoding, replayed on a text that the target has already written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

# For the index of the last accepted token, and a count: that many proposals for the next tokens.
Proposer: TypeAlias = Callable[[int, int], Iterator[int]]


class Steps(NamedTuple):
    """The passes of the target for one answer. The first token needs none: the prefill gives it."""

    total: int
    by_accepted: Counter[int] | None  # how many passes accepted 0, 1, ... proposals, if known


class Answer(NamedTuple):
    tokens: list[int]  # the prompt, and then the answer
    prompt_length: int
    served: Steps

    @property
    def decoded(self) -> int:
        return len(self.tokens) - self.prompt_length - 1

    @property
    def past_the_end(self) -> int:
        """Some releases also count the proposals that they accepted after the last token."""
        counts = self.served.by_accepted or Counter()
        return max(sum((accepted + 1) * n for accepted, n in counts.items()) - self.decoded, 0)


def replay(answer: Answer, propose: Proposer, proposals: int) -> Steps:
    """The target accepts proposals until one differs from its own token, and then adds that."""
    by_accepted: Counter[int] = Counter()
    anchor, last = answer.prompt_length, len(answer.tokens) - 1
    while anchor < last:
        accepted = 0
        wanted = answer.tokens[anchor + 1 : min(anchor + 1 + proposals, last)]
        for token, proposal in zip(wanted, propose(anchor, proposals), strict=False):
            if proposal != token:
                break
            accepted += 1
        anchor += accepted + 1
        if anchor == last:  # the later tokens are unknown, so count them as SGLang did
            accepted = min(accepted + answer.past_the_end, proposals)
        by_accepted[accepted] += 1
    return Steps(by_accepted.total(), by_accepted)
