"""How the capture command shares batches. tests/servers kills real servers."""

import time
from collections import namedtuple

import pytest

import sglang_compat as sc
from sglang_compat._capture.offline.spreading import spread

Server = namedtuple("Server", ["url", "works_below"])


def send(server, batch):
    if batch >= server.works_below:
        raise sc.ServerStoppedError("It is gone.")
    return server.url


def test_all_servers_work_and_a_lost_ones_batches_are_done_once():
    servers = [Server("lost", 3), Server("kept", 100)]
    with pytest.warns(sc.CompatWarning, match="Going on without lost: It is gone"):
        batches, urls = zip(*spread(iter(range(50)), servers, send), strict=True)
    assert sorted(batches) == list(range(50))
    assert set(urls) == {"lost", "kept"}


def test_losing_the_last_server_is_an_error():
    with pytest.raises(sc.ServerStoppedError, match="No server is left"):
        list(spread(iter(range(50)), [Server("first", 3), Server("second", 20)], send))


def test_no_call_outlives_the_last_server():
    ended = []

    def fail(server, batch):
        time.sleep(0.05 * batch)
        ended.append(batch)
        raise sc.ServerError("It has changed.")

    with pytest.raises(sc.ServerStoppedError):
        list(spread(iter(range(3)), [Server("only", 0)], fail))
    assert sorted(ended) == [0, 1, 2]
