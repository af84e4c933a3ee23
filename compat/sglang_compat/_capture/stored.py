"""What `store` reports. Importing this needs neither torch nor SGLang."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from .._base.errors import RequestRefusedError

_ERRORS_SHOWN = 5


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


def raise_for_failures(rows: list[Stored], route: str) -> None:
    if failures := [f"{row.name}: {row.error}" for row in rows if row.error is not None]:
        text = f"{len(failures)} of {len(rows)} samples were not stored; the others were."
        text += "".join(f"\n  {line}" for line in failures[:_ERRORS_SHOWN])
        error = StoreError(text, route=route, status=200, message="\n".join(failures))
        error.results = rows
        raise error
