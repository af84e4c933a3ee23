"""What a folder sink does when a server starts."""

import os

from sglang_compat._capture.sinks import choose_sink, open_sink


def test_only_what_a_killed_server_left_is_removed(tmp_path):
    (tmp_path / "run").mkdir()
    left, running = f".{'a' * 32}.part", f".{'b' * 32}.part"
    for name in (left, f"run/{left}", ".users.part", "a.safetensors"):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (0, 0))
    (tmp_path / running).touch()
    open_sink(choose_sink(tmp_path, {}))
    kept = {path.name for path in tmp_path.rglob("*")}
    assert kept == {"run", running, ".users.part", "a.safetensors"}
