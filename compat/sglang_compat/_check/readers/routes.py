"""SGLang's HTTP routes, at the end of a URL."""

from __future__ import annotations

import re

from ..._releases import catalogue
from ..._releases.routes import declared_path
from ..facts import EXPANDED

_URL = re.compile(rf"(?:(?:https?://)?[\w.:\[\]{{}}%{EXPANDED}-]+)?(/[\w/{EXPANDED}-]+)(\?\S*)?")


def route_in(text: str) -> str | None:
    url = _URL.fullmatch(text) if "/" in text and len(text) < 500 else None
    if url is None:
        return None
    is_a_file = url.start(1) > 0 and not re.search(rf"[:{{%{EXPANDED}]", text[: url.start(1)])
    path = declared_path(url[1])
    return path if path in catalogue.table("routes") and not is_a_file else None
