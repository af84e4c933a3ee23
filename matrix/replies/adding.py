"""Records a release's replies, and lists what is new in them."""

from __future__ import annotations

import json
import sys
import tempfile
import warnings
from pathlib import Path

from packaging.version import Version

from .. import environments
from . import comparison, recording


def record(version: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "replies.json")
        command = ["python", "-m", "tests.servers.probing", str(file)]
        if environments.run(environments.create(version), command):
            raise SystemExit(f"Mend that, and run: python -m matrix.replies.adding {version}")
        replies = recording.steady(json.loads(file.read_bytes()))
    recording.save({**recording.load(), version: replies})


def main(versions: list[str]) -> int:
    warnings.simplefilter("ignore")  # of the penalties
    undecided = 0
    for version in sorted(versions, key=Version):
        record(version)
        recorded = recording.load()
        earlier = [known for known in recorded if Version(known) < Version(version)]
        found = comparison.compare(recorded, earlier[-1], version) if earlier else []
        lines = (f"{difference}: NEEDS A VERDICT" for difference in found)
        print(f"Replies that changed in {version} ({len(found)})", *lines, sep="\n  ")
        undecided += len(found)
    return int(undecided > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
