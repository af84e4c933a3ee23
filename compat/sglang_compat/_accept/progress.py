"""Counts the rows of a long step, in whole lines on stderr."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")
_LINES = 4


def counted(items: Iterable[Item], total: int, *, shown: bool = True) -> Iterator[Item]:
    for done, item in enumerate(items, start=1):
        yield item
        if shown and (done % math.ceil(total / _LINES) == 0 or done == total):
            print(f"  {done} of {total}", file=sys.stderr, flush=True)
