"""What the layer's two sides tell each other. It rides as JSON in SGLang's own control calls."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from ..._client.fields import Selector

_REPORT = re.compile(r"\n<written>(.*?)</written>")
# Of an HTTP request, since SGLang drops a `selector` that the release lacks.
SELECTOR_IN_SCOPE = "sglang_compat_selector"
_ORDER_PREFIX = "sglang-compat order "


class Order(NamedTuple):
    """For the schedulers, in the `rid` of an update call. The layer overwrites a caller's `rid`."""

    action: Literal["update", "call", "resume", "collect", "draft_from_disk"]
    selector: Selector = "all"
    fields: Any = None

    @property
    def rid(self) -> str:
        return _ORDER_PREFIX + json.dumps(self)

    @classmethod
    def of(cls, rid: object) -> Order | None:
        if isinstance(rid, str) and rid.startswith(_ORDER_PREFIX):
            return cls(*json.loads(rid.removeprefix(_ORDER_PREFIX)))
        return None


class Outcome(NamedTuple):
    """Of an order, on one rank."""

    result: object = None
    error: str | None = None
    written: Sequence[str] = ()
    wants_to_load: bool = False  # a method of the extension waits in `load_weights`
    rank: Sequence[int] = ()  # DP, PP, TP


def selector_in(request: object) -> Selector:
    """The models that SGLang's own fields choose."""
    is_for_the_target = getattr(request, "disable_draft_model", False)
    return "target" if is_for_the_target else getattr(request, "selector", "all")


def with_report(message: str, written: list[str]) -> str:
    return f"{message}\n<written>{json.dumps(written)}</written>"


def split_report(message: str) -> tuple[str, list[str] | None]:
    """The names of the weights that may have been written, or None if no scheduler has told."""
    reports = [json.loads(report) for report in _REPORT.findall(message)]  # one for each replica
    names = [name for report in reports for name in report]
    return _REPORT.sub("", message), names if reports else None
