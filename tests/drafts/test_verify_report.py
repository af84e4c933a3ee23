"""The replay of speculation, and the verdict on its result."""

import json
import random
from collections import Counter

import pytest

from sglang_compat._accept.report import Comparison, Report
from sglang_compat._accept.speculation import Answer, Steps, replay

pytestmark = pytest.mark.on("newest")
PROMPT = 5


def answer_of(decoded, served=None):
    return Answer(list(range(PROMPT + 1 + decoded)), PROMPT, served or Steps(decoded, None))


def right_except(wrong):
    """A draft for `answer_of`, whose tokens are their own indices."""

    def propose(anchor, count):
        return (-1 if token in wrong else token for token in range(anchor + 1, anchor + 1 + count))

    return propose


@pytest.mark.parametrize(
    ("decoded", "wrong", "by_accepted"),
    [
        (8, [], {3: 2}),
        (9, [], {3: 2, 0: 1}),
        (8, [9, 13], {3: 2}),  # the target writes these itself
        (8, [7], {1: 2, 3: 1}),
        (3, [6, 7, 8], {0: 3}),
    ],
)
def test_a_pass_accepts_proposals_up_to_the_first_wrong_one(decoded, wrong, by_accepted):
    steps = replay(answer_of(decoded), right_except(wrong), 3)
    assert steps == (sum(by_accepted.values()), by_accepted)


@pytest.mark.parametrize("histogram", [{3: 3}, {3: 2, 1: 1}])
def test_the_last_pass_is_counted_as_the_release_counts_it(histogram):
    served = Steps(3, Counter(histogram))
    assert replay(answer_of(10, served), right_except([]), 3) == served


def report_on(pairs, decoded=127, failure=None):
    """From the served and the expected passes of each answer."""
    answers = [answer_of(decoded, Steps(served, None)) for served, _ in pairs]
    expected = [Steps(passes, Counter({0: passes})) for _, passes in pairs]
    return json.loads(Report({}, Comparison(answers, expected, 3), failure, []).as_json())


def simulated(seed, redrawn, lost=0.0):
    """The built-in sample's size, for a draft that is right 3 times in 4.

    SGLang draws its luck again for the share `redrawn` of the tokens, and gets `lost` wrong.
    """
    chance, pairs, answer = random.Random(seed).random, [], answer_of(127)
    for _ in range(32):
        wrong = {token for token in answer.tokens if chance() < 0.25}
        changed = {token for token in answer.tokens if chance() < redrawn}
        served = (wrong - changed) | {token for token in changed if chance() < 0.25}
        served |= {token for token in answer.tokens if chance() < lost}
        pairs.append([replay(answer, right_except(each), 3).total for each in (served, wrong)])
    return report_on(pairs)


@pytest.mark.parametrize("redrawn", [0.03, 0.15])
def test_noise_passes(redrawn):
    reports = [simulated(seed, redrawn) for seed in range(40)]
    assert all(report["ok"] for report in reports)
    assert any(report["accept_length"] < report["expected_accept_length"] for report in reports)


def test_a_small_drift_fails_despite_noise():
    reports = [simulated(seed, 0.03, lost=0.03) for seed in range(20)]
    assert not any(report["ok"] for report in reports)
    assert all(r["accept_length"] > 0.93 * r["expected_accept_length"] for r in reports)
    assert "does NOT serve" in reports[0]["verdict"]


def test_a_loss_in_one_answer_is_not_taken_for_noise():
    assert not report_on([(127, 40), *[(40, 40)] * 31])["ok"]


@pytest.mark.parametrize(
    ("pairs", "decoded", "words"),
    [
        ([(126, 125)] * 32, 127, "too weak"),
        ([(9, 8)] * 2, 24, "too small to show a loss below 12%"),
        ([(40, 120)] * 32, 127, "better than the reference"),
    ],
)
def test_a_run_that_proves_little_passes_and_says_why(pairs, decoded, words):
    report = report_on(pairs, decoded)
    assert (report["ok"], report["conclusive"]) == (True, False)
    assert words in report["verdict"]


def test_a_large_loss_fails_in_a_small_sample():
    report = report_on([(12, 6)] * 2, decoded=24)
    assert (report["ok"], report["conclusive"]) == (False, True)
    assert (report["accept_length"], report["expected_accept_length"]) == (2, 4)
