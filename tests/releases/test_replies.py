"""The recorded replies of the releases, against the tables of fields."""

import itertools

import pytest

from matrix.replies import comparison, recording
from matrix.replies.untranslated import UNTRANSLATED
from sglang_compat._releases import catalogue, get_release, routes
from sglang_compat._releases import fields as table
from sglang_compat._releases.symbols import lookup

RECORDED = recording.load()
VERSIONS = catalogue.versions()
NEIGHBOURS = list(itertools.pairwise(RECORDED))


def test_every_release_is_recorded():
    """`make add` records a new one."""
    assert tuple(RECORDED) == VERSIONS


@pytest.mark.parametrize("pair", [*NEIGHBOURS, ("0.5.9", VERSIONS[-1]), (VERSIONS[0], "0.5.14")])
def test_every_difference_is_translated_or_has_a_reason(pair):
    for source, release in (pair, pair[::-1]):
        assert list(map(str, comparison.compare(RECORDED, source, release))) == []


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("ids/output_ids", [58, 32, 45]),
        ("ids/meta_info/prompt_tokens", 7.0),
        ("ids/meta_info/new_key", 0),
        ("logprobs/meta_info/output_token_logprobs", [[-2.1, 58, None]] * 3),
    ],
)
def test_a_new_difference_is_found(path, value):
    changed = recording.nested({**recording.flat(RECORDED["0.5.20"]), path: value})
    found = comparison.compare({**RECORDED, "0.5.20": changed}, "0.5.19", "0.5.20")
    assert [difference.path for difference in found] == [path]


def test_every_date_of_a_reason_is_one_on_which_the_replies_changed():
    for row in UNTRANSLATED:
        for date in row.dates:
            before = VERSIONS[VERSIONS.index(date) - 1]
            source, release = get_release(before), get_release(date)
            expected = comparison.translated(RECORDED[before], source, source)
            got = comparison.translated(RECORDED[date], release, source)
            stock = comparison.differences(RECORDED[before], RECORDED[date])
            found = (*comparison.differences(expected, got), *stock)
            assert any(row.covers(difference.path) for difference in found), (row.what, date)


@pytest.mark.parametrize("version", RECORDED)
def test_each_renamed_key_is_dated_as_the_release_sends_it(version):
    """Those of drafts are tested in tests/drafts."""
    release = get_release(version)
    sent = {path.rpartition("/")[2] for path in recording.flat(RECORDED[version])}
    keys = [key for row in table.RENAMED_KEYS for key in row if not key.name.startswith("spec_")]
    assert {key.name for key in keys if release.has(key.sent)} == sent & {key.name for key in keys}


@pytest.mark.parametrize("version", RECORDED)
def test_each_faulty_field_is_dated_as_the_release_behaves(version):
    release, replies = get_release(version), RECORDED[version]

    def second_logprob(case):
        return replies[case]["meta_info"]["output_token_logprobs"][1][0]

    penalty, start = table.IGNORED_FIELDS
    is_ignored = replies["repetition_penalty"] == replies["neutral_penalties"]
    assert is_ignored == release.has(penalty.fault)
    if start.name in routes.routes_of(version)[table.GENERATE].fields:
        is_ignored = replies["last_routed_experts"] == replies["routed_experts"]
        assert is_ignored == release.has(start.fault)
    for row in table.LAGGING_FIELDS:
        if release.since(row.fault.since):
            lags = second_logprob(row.name) > second_logprob("neutral_penalties") - 0.01
            assert lags == release.has(row.fault), row.name


def test_every_release_has_the_order_of_the_engines_parameters():
    for name, version in itertools.product(table.REORDERED_METHODS, VERSIONS):
        assert lookup.find(f"sglang.srt.entrypoints.engine.Engine.{name}", version).signature
