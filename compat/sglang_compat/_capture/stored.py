"""What `store` reports. Importing this needs neither torch nor SGLang."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from .._base.errors import RequestRefusedError


class Stored(NamedTuple):
    """What became of one row.

    Attributes:
        status: "skipped" if the sample existed. "invalid" if the row itself is at fault, and
            "failed" if another try may work.
        tokens: The length of the sample, or 0 unless it was stored now.
        meta_info: SGLang's, of the answer. It is empty without `generate`.
    """

    name: str
    status: Literal["stored", "skipped", "invalid", "failed"]
    tokens: int
    error: str | None
    meta_info: dict[str, Any]


class StoreError(RequestRefusedError):
    """Some rows were not stored, and the others were. `results` has a `Stored` for each row."""

    results: list[Stored]
