"""Writes that fail half way, on a real master. A program, since Mooncake needs its libraries."""

import os

import pytest
import torch
from mooncake.store import MooncakeDistributedStore, ReplicateConfig

from sglang_compat import Sample
from sglang_compat._capture.sinks.mooncake import MooncakeSink
from sglang_compat._capture.sinks.mooncake_client import _Client

MIB = 1 << 20


def options(segment):
    return {
        "local_hostname": "127.0.0.1",
        "metadata_server": os.environ["MOONCAKE_METADATA_SERVER"],
        "global_segment_size": segment,
        "local_buffer_size": 32 * MIB,
        "protocol": "tcp",
        "rdma_devices": "",
        "master_server_addr": os.environ["MOONCAKE_MASTER_SERVER_ADDR"],
    }


client, other = _Client(options(32 * MIB)), MooncakeDistributedStore()
assert other.setup(**options(0)) == 0
PINNED = ReplicateConfig()
PINNED.with_hard_pin = True


def write(objects, replace=True, just_before=lambda: None):
    views = {key: memoryview(bytearray(data)) for key, data in objects.items()}
    client.write(views, replace, is_late=just_before)


def holds(objects):
    return all(other.get(key) == data for key, data in objects.items())


def a_retry_after_a_writer_died_in_its_put():
    for replace in (False, True):
        sample = {f"dead-{replace}/aux": b"a" * 10, f"dead-{replace}/mask": b"m"}
        assert other.batch_put_session_start(list(sample), [10, 1], PINNED) == [0, 0]
        write(sample, replace)
        assert holds(sample)


def a_replacement_whose_room_another_writer_takes():
    old = {"room/aux": b"a" * 100, "room/mask": b"m" * 8}
    new = {"room/aux": b"b" * 20 * MIB, "room/mask": b"n" * 8, "room/more": b"x"}
    write(old)

    def fill():
        assert other.put("filler", b"f" * 20 * MIB, PINNED) == 0

    with pytest.raises(OSError, match="is it full"):
        write(new, just_before=fill)
    assert holds(old)
    assert other.is_exist("room/more") == 0
    with pytest.raises(OSError, match="is it full"):
        write(new, just_before=lambda: pytest.fail("it must be refused before any change"))
    other.remove("filler", force=True)
    write(new)
    assert holds(new)


def a_failed_write_spares_what_a_retry_stored_meanwhile():
    retried = {"retry/aux": b"r" * 100, "retry/mask": b"m"}
    put = client._put

    def put_and_be_overtaken(objects):
        try:
            put(objects)
        finally:
            assert all(other.upsert(key, data, PINNED) == 0 for key, data in retried.items())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client, "_put", put_and_be_overtaken)
        with pytest.raises(OSError, match="is it full"):
            write({**retried, "retry/aux": b"a" * 40 * MIB}, replace=False)
    assert holds(retried)


def a_sink_outlives_a_bad_sample_and_its_clients_crash():
    sink = MooncakeSink({**os.environ, "MOONCAKE_GLOBAL_SEGMENT_SIZE": "0"})

    def store(name, **tensors):
        sink.write(Sample(name, "run", 1, tensors, {}), False, is_late=lambda: False)

    with pytest.raises(ValueError, match="empty tensor"):
        store("empty", mask=torch.ones(0))
    sink._client.kill()
    sink._client.wait()
    store("odd", mask=torch.tensor(True), aux=torch.ones(1, 3).bfloat16())
    assert holds({"run/odd/g1/mask": b"\1", "run/odd/g1/aux": b"\x80\x3f" * 3})


write({"first": b"It connects the client, which gives the store its memory."})
a_retry_after_a_writer_died_in_its_put()
a_replacement_whose_room_another_writer_takes()
a_failed_write_spares_what_a_retry_stored_meanwhile()
a_sink_outlives_a_bad_sample_and_its_clients_crash()
