"""What a scheduler tells about an update call. It rides in the message of SGLang's reply."""

from __future__ import annotations

import json
import re

_REPORT = re.compile(r"\n<written>(.*?)</written>")


def with_report(message: str, written: list[str]) -> str:
    return f"{message}\n<written>{json.dumps(written)}</written>"


def split_report(message: str) -> tuple[str, list[str] | None]:
    """The names of the weights that may have been written, or None if no scheduler has told."""
    reports = [json.loads(report) for report in _REPORT.findall(message)]  # one for each replica
    return _REPORT.sub("", message), [
        name for names in reports for name in names
    ] if reports else None
