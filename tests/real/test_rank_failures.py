"""An error on one rank is raised on every rank. None of these may end by the test's timeout."""

import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import sglang_compat as sc
from tests.models import CPU, distance, runner_of, saved, token_ids
from tests.ranks import ON_A_FEW_RELEASES, on_ranks

pytestmark = [pytest.mark.target, pytest.mark.runs]
OPTIONS = {**CPU, "max_total_tokens": 256}
IDS = token_ids(2, 6)
WORLDS = pytest.mark.parametrize("world", [2, pytest.param(4, marks=ON_A_FEW_RELEASES)])


def pair_of(rank):
    """The last two ranks are the pair in which one fails."""
    firsts = range(0, dist.get_world_size(), 2)
    return [dist.new_group([first, first + 1]) for first in firsts][rank // 2]


def check_loads_and_captures(path, group):
    with sc.load_target(path, tp_group=group, **OPTIONS) as target:
        assert distance(path, target.layers, target.capture(IDS), IDS) < 1e-4


def fail_in_a_pass(target, error):
    def fail(*_):
        raise error

    runner_of(target).model.model.layers[3].register_forward_pre_hook(fail)


@WORLDS
def test_a_load_that_fails_on_one_rank(tmp_path, world):
    path = saved()
    truncated = Path(shutil.copytree(path, tmp_path / "truncated"))
    os.truncate(truncated / "model.safetensors", 5000)
    faults = [
        (tmp_path / "absent", {}, "absent does not exist"),
        (path, {"layers": [99]}, "do not fit"),
        (truncated, {}, "model.safetensors is damaged"),
    ]

    def work(rank):
        group = pair_of(rank)
        for failing in (world - 2, world - 1):
            for bad_path, bad_options, cause in faults if rank >= world - 2 else ():
                given = {"model_path": bad_path, **bad_options} if rank == failing else {}
                with pytest.raises(Exception, match=cause) as caught:
                    sc.load_target(**{"model_path": path, **OPTIONS, **given}, tp_group=group)
                assert (f"Rank {failing} failed" in str(caught.value)) == (rank != failing)
        check_loads_and_captures(path, group)

    on_ranks(world, work, tmp_path)


@WORLDS
def test_a_pass_that_fails_on_one_rank(tmp_path, world):
    path = saved()

    def work(rank):
        group = pair_of(rank)
        target = sc.load_target(path, tp_group=group, **OPTIONS)
        if rank == world - 1:
            fail_in_a_pass(target, torch.OutOfMemoryError("no room"))
            with pytest.raises(torch.OutOfMemoryError, match="no room"):
                target.capture(IDS)
        elif rank == world - 2:
            with pytest.raises(sc.CompatError, match=f"Rank {world - 1} failed .*Error: no room"):
                target.capture(IDS)
        dist.barrier()  # the trainer's groups still work, and no target has been closed yet
        if rank >= world - 2:
            for call in (lambda: target.capture(IDS), target.embedding_weight):
                with pytest.raises(sc.CompatError, match=r"must be reloaded.*no room"):
                    call()
        else:
            assert distance(path, target.layers, target.capture(IDS), IDS) < 1e-4
        target.close()
        check_loads_and_captures(path, group)

    on_ranks(world, work, tmp_path)


def test_a_state_that_is_nan_on_one_rank(tmp_path):
    path = saved()

    def work(rank):
        target = sc.load_target(path, tp_group=dist.group.WORLD, **OPTIONS)
        norm = runner_of(target).model.model.norm.weight.data
        original = norm.clone()
        for failing in ([1], [0, 1]):
            if rank in failing:
                norm[0] = torch.nan
            with pytest.raises(sc.CompatError, match="Row 0 has NaN or infinity in last_hidden"):
                target.capture(IDS)
            norm.copy_(original)
            assert distance(path, target.layers, target.capture(IDS), IDS) < 1e-4

    on_ranks(2, work, tmp_path)


@pytest.mark.parametrize("closes", [False, True])
def test_a_refused_batch_does_not_wait_for_the_other_rank(tmp_path, closes):
    path = saved()

    def work(rank):
        target = sc.load_target(path, tp_group=dist.group.WORLD, **OPTIONS)
        if rank == 0:
            with pytest.raises(sc.CompatError, match="outside the vocabulary"):
                target.capture(IDS - 999)
            if closes:
                target.close()
        dist.barrier()
        if rank == 1:
            with pytest.raises(sc.CompatError, match=r"Rank 0 failed .* outside the vocabulary"):
                target.capture(IDS)
        if not closes:
            assert distance(path, target.layers, target.capture(IDS), IDS) < 1e-4

    on_ranks(2, work, tmp_path)


@ON_A_FEW_RELEASES
def test_dist_timeout_ends_the_wait_for_a_rank_that_never_comes(tmp_path):
    path = saved()

    def work(rank):
        target = sc.load_target(path, tp_group=dist.group.WORLD, dist_timeout=5, **OPTIONS)
        if rank == 0:
            with pytest.raises(sc.CompatError, match="longer than dist_timeout"):
                target.capture(IDS)
        dist.barrier()
        with pytest.raises(sc.CompatError, match="must be reloaded"):
            target.capture(IDS)
        target.close()
        if rank == 0:
            with pytest.raises(sc.CompatError, match="Not every rank"):
                sc.load_target(path, tp_group=dist.group.WORLD, dist_timeout=1, **OPTIONS)
        dist.barrier()
        if rank == 1:  # it hears of that load, and does not wait in it
            with pytest.raises(sc.CompatError, match=r"Rank 0 failed .* Not every rank"):
                sc.load_target(path, tp_group=dist.group.WORLD, **OPTIONS)
        check_loads_and_captures(path, dist.group.WORLD)

    on_ranks(2, work, tmp_path)


def test_a_rank_that_is_killed(tmp_path):
    path = saved()

    def work(rank):
        target = sc.load_target(path, tp_group=dist.group.WORLD, **OPTIONS)
        if rank == 1:
            layer = runner_of(target).model.model.layers[3]
            layer.register_forward_pre_hook(lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        with pytest.raises(sc.CompatError, match="lost contact"), target:
            target.capture(IDS)
        os._exit(0)

    on_ranks(2, work, tmp_path, exit_codes=[0, -signal.SIGKILL])


def test_different_calls_are_an_error_on_both_ranks(tmp_path):
    path = saved()

    def work(rank):
        with sc.load_target(path, tp_group=dist.group.WORLD, **OPTIONS) as target:
            with pytest.raises(sc.CompatError, match="different calls"):
                target.capture(IDS) if rank else target.embedding_weight()
            assert distance(path, target.layers, target.capture(IDS), IDS) < 1e-4

    on_ranks(2, work, tmp_path)


def test_a_close_that_fails_does_not_hide_the_error(load, monkeypatch):
    from sglang_compat._target import loaded_model

    def forget_and_fail(forget=loaded_model.forget_model):
        forget()
        raise RuntimeError("the device is gone")

    monkeypatch.setattr(loaded_model, "forget_model", forget_and_fail)
    with pytest.raises(sc.CompatError, match="do not fit"):
        load(layers=[99])
    with pytest.raises(KeyError), load():
        raise KeyError
    with pytest.raises(RuntimeError, match="the device is gone"):
        load().close()
