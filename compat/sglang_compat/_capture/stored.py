"""What `store` reports. Importing this needs neither torch nor SGLang."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from .._base.errors import RequestRefusedError


class Stored(NamedTuple):
    """What became of one row.

    It is "skipped" if the sample existed, "invalid" if the row itself is at fault or its states
    hold NaN, and "failed" if another try may work.
    """

    name: str
    status: Literal["stored", "skipped", "invalid", "failed"]
    tokens: int  # the length of the sample, or 0 unless it was stored now
    error: str | None
    meta_info: dict[str, Any]  # SGLang's, of the answer. It is empty without `generate`


class StoreError(RequestRefusedError):
    """Some rows were not stored, and the others were. `results` has a `Stored` for each row."""

    results: list[Stored]
