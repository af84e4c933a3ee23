"""Laws that hold for any input. Seeded, so a failure repeats."""

import contextlib
import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sglang_compat as sc
from sglang_compat._options.rules import SETTINGS, setting_of
from sglang_compat._options.rules.graphs import SWITCHES
from sglang_compat._options.rules.setting import Context, ValueSetting, is_variable
from sglang_compat._releases import catalogue
from tests.samples import OPTIONS, RELEASES, VARIABLES, single_inputs, values_of

pytestmark = pytest.mark.no_cover
seeded = settings(max_examples=500, derandomize=True, deadline=None, database=None)
releases = st.sampled_from(RELEASES)
COUPLED = [setting for setting in SETTINGS if len(setting.names) > 3 or setting.absorbs]
NEIGHBOURS = ["tp_size", "pp_size", "enable_torch_compile", "speculative_algorithm"]


@st.composite
def inputs(draw):
    """Names of the same few settings, so that they interact."""
    chosen = draw(
        st.lists(st.sampled_from([*SETTINGS, *COUPLED * 8, *[SWITCHES] * 40]), max_size=3)
    )
    pool = [n for s in chosen for part in (s, *s.absorbs) for n in part.names] + NEIGHBOURS
    kwargs, env = {}, {}
    for name in draw(st.lists(st.sampled_from(pool), max_size=5, unique=True)):
        if is_variable(name):
            env[name] = draw(st.sampled_from(values_of(name)))
        else:
            kwargs[name] = draw(st.sampled_from([*values_of(name) * 3, None]))
    return kwargs, env


def attempt(kwargs, env, release, **how):
    try:
        return sc.translate(kwargs, env=env, release=release, **how)
    except sc.CompatError as error:
        return error.problems


@seeded
@given(inputs(), releases, st.none() | releases, st.booleans())
def test_translating_again_changes_nothing(given, release, written_for, strict):
    first = attempt(*given, release, written_for=written_for, strict=strict)
    if isinstance(first, sc.Translation):
        for again in (None, release):
            second = sc.translate(first.kwargs, env=first.env, release=release, written_for=again)
            assert (second.kwargs, second.env, second.changes) == (first.kwargs, first.env, ())


@seeded
@given(inputs(), releases, st.none() | releases)
def test_key_order_is_irrelevant_and_inputs_are_untouched(given, release, written_for):
    before = copy.deepcopy(given)
    backwards = [dict(reversed(mapping.items())) for mapping in given]
    result = attempt(*given, release, written_for=written_for)
    assert attempt(*backwards, release, written_for=written_for) == result
    assert given == before


@seeded
@given(inputs(), releases, st.none() | releases, st.booleans())
def test_every_input_is_kept_or_recorded_and_every_output_is_valid(given, release, source, strict):
    result = attempt(*given, release, written_for=source, strict=strict)
    if isinstance(result, sc.Translation):
        stated, output = {**given[0], **given[1]}, {**result.kwargs, **result.env}
        changes = [change for change in result.changes if change.kind != "default_changed"]
        for before, after, side in ((stated, output, "old"), (output, stated, "new")):
            recorded = {name for change in changes for name in getattr(change, side)}
            assert {n for n in before if n not in after or after[n] != before[n]} <= recorded
        assert result.kwargs.keys() <= sc.get_release(release).fields.keys()
        assert not any(map(sc.get_release(release).rejects, result.env))
        assert set(result.unset) == given[1].keys() - result.env.keys()


@seeded
@given(inputs(), releases, releases)
def test_a_conflict_is_one_on_every_release(given, one, other):
    outcomes = [attempt(*given, release, written_for="0.5.9") for release in (one, other)]
    kinds = [set() if isinstance(o, sc.Translation) else {p.kind for p in o} for o in outcomes]
    assert ("conflict" in kinds[0]) == ("conflict" in kinds[1]) or "unsupported" in kinds[
        0
    ] | kinds[1]


def meaning(setting, result, release):
    release = sc.get_release(release)
    return Context(release, release, result.kwargs, result.env).value_of(setting)


@seeded
@given(inputs(), releases, releases)
def test_there_and_back_keeps_the_meaning(given, home, away):
    start = attempt(*given, home)
    if not isinstance(start, sc.Translation) or "cuda_graph_config" in start.kwargs:
        return
    there = attempt(start.kwargs, start.env, away, written_for=home)
    if not isinstance(there, sc.Translation) or not all(c.exact for c in there.changes):
        return
    back = attempt(there.kwargs, there.env, home, written_for=away)
    if not isinstance(back, sc.Translation):
        # Later releases do not say which model family is split, and the first ones had only one.
        assert [problem.names for problem in back] == [("cp_strategy", "enable_prefill_cp")]
        return
    harmless = {n for r in (there, back) for c in r.changes if not c.new for n in c.old}
    for setting in {setting_of(name) for name in (*start.kwargs, *start.env)}:
        if not isinstance(setting, ValueSetting) or not harmless.isdisjoint(setting.names):
            continue
        before, after = meaning(setting, start, home), meaning(setting, back, home)
        if setting is SWITCHES:
            assert (before.decode == "disabled") == (after.decode == "disabled")
            # A default may come back pinned, and "on" was only a wish that the runner could decline.
            assert before.prefill in (None, "on") or after.prefill == before.prefill
        elif hasattr(before, "family"):
            assert (before.on, before.strategy or after.strategy) == (after.on, after.strategy)
        elif isinstance(before, dict) and isinstance(after, str):
            assert json.loads(after) == before
        else:
            assert after == before or (before, after) == ("trtllm", "auto")


@seeded
@given(inputs(), releases)
def test_flags_and_kwargs_agree(given, release):
    result = attempt(*given, release)
    if isinstance(result, sc.Translation):
        try:
            argv = result.argv
        except sc.UnsupportedError:
            return
        parsed = sc.translate(argv=argv, release=release)
        assert (parsed.argv, parsed.changes) == (argv, ())
        assert all(result.kwargs.get(name, value) == value for name, value in parsed.kwargs.items())


anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.binary(max_size=2)
    | st.sampled_from(["decode", "prefill", "backend", "bs", "auto", "full", object(), {1}]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["decode", "prefill", "backend", "bs", 1]), inner, max_size=3
        )
    ),
    max_leaves=6,
)
names = st.sampled_from([*OPTIONS, *NEIGHBOURS, *["cuda_graph_config"] * 20]) | st.text(max_size=6)


@seeded
@given(
    st.dictionaries(names, anything, max_size=3),
    st.dictionaries(st.sampled_from(VARIABLES), st.text(max_size=4) | anything, max_size=2),
    releases,
    st.none() | releases,
    st.booleans(),
)
def test_arbitrary_options_raise_nothing_but_compat_error(kwargs, env, release, source, strict):
    with contextlib.suppress(sc.CompatError):
        result = sc.translate(kwargs, env=env, release=release, written_for=source, strict=strict)
        assert all(isinstance(word, str) for word in result.argv)


words = st.sampled_from(sorted(catalogue.table("flags"))) | st.text("-=1a.{}[]k", max_size=5)


@seeded
@given(st.lists(words, max_size=5) | anything, releases | anything, st.booleans())
def test_arbitrary_flags_raise_nothing_but_compat_error(argv, release, strict):
    with contextlib.suppress(sc.CompatError):
        result = sc.translate(argv=argv, release=release, strict=strict)
        assert all(isinstance(word, str) for word in result.argv)


@pytest.mark.exhaustive
def test_each_name_alone_works_somewhere_and_a_refusal_says_where():
    for kwargs, env in single_inputs():
        outcomes = {release: attempt(kwargs, env, release) for release in RELEASES}
        working = [r for r, outcome in outcomes.items() if isinstance(outcome, sc.Translation)]
        assert working, (kwargs, env)
        for release in outcomes.keys() - working:
            (problem,) = outcomes[release]
            assert problem.kind == "unsupported"
            assert f"It works on {catalogue.spans(working)}." in problem.message
