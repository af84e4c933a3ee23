"""An operator's sink, which misbehaves as a sample's name says."""

import os
import time
from pathlib import Path

_kept = []


def _folder():
    return Path(os.environ["SINK_FOLDER"])


def keep(sample):
    if sample.sample_id == "raises":
        raise OSError("the store said no")
    if sample.sample_id == "exits":
        raise SystemExit(3)
    (_folder() / f"started-{sample.sample_id}").write_text(sample.metadata["weight_version"])
    if sample.sample_id.startswith("kept"):
        _kept.append((sample.tensors["target"], sample.tensors["target"].clone(), sample))
        assert all(kept.equal(copy) for kept, copy, _ in _kept)
    while sample.sample_id.startswith("waits") and not (_folder() / "go").exists():
        time.sleep(0.05)
    (_folder() / sample.sample_id).write_text(str(list(sample.tensors["target"].shape)))


keep.discard = lambda sample: (_folder() / sample.sample_id).unlink()
