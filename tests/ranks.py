"""Runs a test's work on several gloo ranks."""

import faulthandler
import gc
import multiprocessing
import multiprocessing.connection
import os
import traceback
from datetime import timedelta

import pytest
import torch.distributed as dist

# Far below the timeouts of the groups, so a rank that waits for one of those fails the test.
DEADLINE = 120
# For slow tests of our own code. These releases differ most in how they make process groups.
ON_A_FEW_RELEASES = pytest.mark.on("0.5.4", "0.5.14", "newest")


def on_ranks(count, work, tmp_path, exit_codes=None, span=2):
    """Forks the ranks, which saves importing SGLang in each. A target spans `span` of them."""
    os.environ["SGLANG_CPU_OMP_THREADS_BIND"] = "|".join(str(rank % 2) for rank in range(span))

    def rank_main(rank):
        gc.freeze()  # freeing a group of the parent would wait for threads that were not forked
        with (tmp_path / f"failure-{rank}").open("w") as failure:
            faulthandler.dump_traceback_later(DEADLINE, exit=True, file=failure)
            try:
                store = dist.FileStore(str(tmp_path / "store"), count)
                dist.init_process_group(
                    "gloo", store=store, rank=rank, world_size=count, timeout=timedelta(hours=1)
                )
                work(rank)
                dist.barrier()
            except BaseException:
                print(traceback.format_exc(), file=failure, flush=True)
                os._exit(1)
        os._exit(0)

    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=rank_main, args=(rank,)) for rank in range(count)]
    for process in ranks:
        process.start()
    running = ranks
    while running and 1 not in [process.exitcode for process in ranks]:
        multiprocessing.connection.wait([process.sentinel for process in running])
        running = [process for process in running if process.is_alive()]
    for process in ranks:
        process.join(1)
        process.kill()
    failures = "".join(path.read_text() for path in sorted(tmp_path.glob("failure-*")))
    assert not failures, failures
    assert [process.exitcode for process in ranks] == (exit_codes or [0] * count)
