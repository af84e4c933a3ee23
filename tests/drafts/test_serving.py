"""SGLang's own speculative workers serve the toys. Served as trained, a toy is always right."""

import itertools

import pytest
from cpu_standins import FORK_VARIABLE

import sglang_compat as sc
from tests.drafts import serving, toy_target, toys
from tests.servers import setup

TOKENS = 25


@pytest.fixture(params=["EAGLE3", "DFlash"])
def toy(request, record_property):
    """The options that serve a toy. Its algorithm goes into the support table."""
    record_property("algorithm", request.param)
    if request.param == "EAGLE3":
        return serving.options(toys.target(), toys.eagle3())
    if not sc.get_release().since("0.5.11"):
        pytest.skip("DFlash needs 0.5.11")
    return serving.options(toys.target(), toys.dflash(), "DFLASH")


def accept_length(server, prompts=None, tokens=TOKENS):
    """It also checks the text, which no draft may change."""
    prompts = prompts or toys.prompts()
    replies = serving.generate(server, prompts, tokens)
    written = [reply["output_ids"][-tokens:] for reply in replies]
    assert written == [toy_target.continuation(prompt, tokens) for prompt in prompts]
    return serving.accept_length(replies)


def test_an_engine_accepts_every_proposal(toy):
    with serving.engine(toy) as engine:
        assert accept_length(engine) == serving.BEST
        assert accept_length(engine, toys.texts(1, 150).tolist(), tokens=9) == serving.BEST


def test_a_tree_of_proposals_holds_the_right_chain():
    tree = {"speculative_eagle_topk": 2, "speculative_num_draft_tokens": 6}
    with serving.engine(serving.options(toys.target(), toys.eagle3(), **tree)) as engine:
        assert accept_length(engine) == serving.BEST


@pytest.mark.slow
@pytest.mark.on("0.5.9", "newest")
def test_a_draft_is_accepted_up_to_the_first_token_outside_its_vocabulary():
    known, passes = toy_target.ALPHABET[:20].tolist(), 0
    for prompt in toys.prompts():
        left = toy_target.continuation(prompt, TOKENS)[1:]
        while left:
            proposed = left[: serving.STEPS]
            accepted = list(itertools.takewhile(known.__contains__, proposed))
            left, passes = left[len(accepted) + 1 :], passes + 1
    expected = len(toys.prompts()) * (TOKENS - 1) / passes
    with serving.engine(serving.options(toys.target(), toys.eagle3(vocabulary=20))) as engine:
        assert 1.5 < accept_length(engine) == expected < 3


@pytest.mark.slow
@pytest.mark.on("0.5.9", "0.5.12", "newest")
def test_a_launched_server_accepts_every_proposal(toy):
    with sc.launch(**toy) as server:
        assert accept_length(server) == serving.BEST


@pytest.mark.slow
@pytest.mark.on("newest")
def test_a_stock_server_that_spawns_its_workers_accepts_every_proposal(tmp_path, monkeypatch):
    monkeypatch.delenv(FORK_VARIABLE)
    port = setup.free_port()
    flags = sc.translate(serving.options(toys.target(), toys.eagle3(), port=port)).argv
    with setup.running(["-m", "sglang.launch_server", *flags], port, tmp_path / "server.log"):
        assert accept_length(sc.connect(f"http://127.0.0.1:{port}")) == serving.BEST
