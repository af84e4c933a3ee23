"""Sinks that fail, hang or are slow, and models that must not be served."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import sglang_compat as sc
from tests import models
from tests.servers import sink
from tests.servers.capturing import CAPTURE_OPTIONS, CHUNK, post, spec, store_one
from tests.servers.setup import GREEDY, wait_until

pytestmark = [pytest.mark.capture, pytest.mark.slow, pytest.mark.on("0.5.14", "newest")]


def test_a_sink_that_fails_hangs_or_is_slow(tmp_path):
    os.environ["SINK_FOLDER"] = str(tmp_path)
    with sc.launch_target(
        models.saved(), sink=sink.keep, sink_timeout=8, **CAPTURE_OPTIONS
    ) as server:
        raises, exits, good = post(
            server, [[7]] * 3, [spec(n, 1) for n in ("raises", "exits", "good")]
        )
        assert ("the store said no" in raises["error"], "SystemExit" in exits["error"]) == (
            True,
            True,
        )
        assert ("error" in good, (tmp_path / "good").read_text()) == (False, "[1, 1, 64]")

        assert "within 8 s" in store_one(server, "waits")["error"]
        assert "within 8 s" in store_one(server, "behind")["error"]
        assert server.generate(input_ids=[1], sampling_params=GREEDY)
        assert server.capture(models.token_ids(1, 3)).aux.any()
        (tmp_path / "go").touch()
        wait_until(lambda: "error" not in store_one(server, "recovered"))
        assert not (tmp_path / "waits").exists()
        assert not (tmp_path / "started-behind").exists()

        # Each of these fills a batch. While the first waits, the last must not even be computed.
        (tmp_path / "go").unlink()
        specs = [spec(f"waits-{index}", CHUNK) for index in range(12)]
        with ThreadPoolExecutor(2) as threads:
            storing = threads.submit(post, server, [[7] * CHUNK] * 12, specs)
            wait_until(lambda: list(tmp_path.glob("started-waits-*")))
            later = threads.submit(server.capture, models.token_ids(1, 3))
            time.sleep(2)
            assert not later.done()
            (tmp_path / "go").touch()
            assert [result for result in storing.result() if "error" in result] == []
            assert later.result().aux.any()


def test_it_does_not_start_on_a_model_that_lacks_a_weight(tmp_path):
    name = "model.layers.2.mlp.down_proj.weight"
    path = models.damaged(models.saved(), tmp_path, lambda weights: weights.pop(name))
    with pytest.raises(sc.ServerError, match=f"(?s)did not start.*{name}"):
        sc.launch_target(path, **CAPTURE_OPTIONS)


def test_a_missing_hook_point_is_named(monkeypatch):
    from sglang.srt.managers.scheduler import Scheduler

    from sglang_compat._server.capture.hook_points import require_hook_points

    require_hook_points()
    monkeypatch.delattr(Scheduler, "run_batch")
    with pytest.raises(sc.UnsupportedError, match=r"it has no Scheduler\.run_batch"):
        require_hook_points()
