"""A new release cannot enter the catalogue without a decision on what it removed."""

import copy
from collections import Counter
from itertools import pairwise

import pytest

from matrix import catalogue as stored
from matrix import review
from sglang_compat._options.rules import RULES, SETTINGS
from sglang_compat._options.rules.setting import is_variable
from sglang_compat._releases import catalogue

TABLES = list(stored.load().values())
FINDERS = [review.removed_options, review.removed_flags, review.removed_choices]


@pytest.mark.parametrize("find", FINDERS)
def test_everything_removed_has_a_verdict(find):
    items = [item for old, new in pairwise(TABLES) for item in find(old, new)]
    assert len(items) > 20
    assert [name for name, decided in items if not decided] == []


def test_a_removal_without_a_verdict_is_noticed():
    newer = copy.deepcopy(TABLES[-1])
    del newer["fields"]["page_size"], newer["flags"]["--page-size"]
    del newer["choices"]["load_format=gguf"], newer["choices"]["attention_backend=triton"]
    found = [item for find in FINDERS for item in find(TABLES[-1], newer)]
    assert [decided for _, decided in found] == [False] * 4


def test_every_variable_that_stops_start_up_and_was_ever_read_has_a_rule():
    rejected = [name for name, record in TABLES[-1]["variables"].items() if "rejected" in record]
    assert [name for name in rejected if catalogue.readers(name) and name not in RULES] == []


def test_each_name_belongs_to_one_setting_and_is_real():
    counts = Counter(name for setting in SETTINGS for name in setting.names)
    assert [name for name, count in counts.items() if count > 1] == []
    assert {name for name in counts if not is_variable(name)} <= catalogue.table("fields").keys()
    for setting in SETTINGS:
        assert any(not is_variable(name) or catalogue.readers(name) for name in setting.names), (
            setting.names
        )
