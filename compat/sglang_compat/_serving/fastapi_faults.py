"""What goes wrong between SGLang's HTTP app and FastAPI."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from .._runtime.inspection import wrap_call
from .._runtime.symbols import optional

_ROUTE_OF = "_get_fastapi_request_path"


def mend() -> None:
    # A client reads the app's schema, and FastAPI then warns of each route with two methods.
    warnings.filterwarnings("ignore", r"Duplicate Operation ID .*\bsglang\b")
    if hasattr(utilities := optional("utils.common"), _ROUTE_OF):
        wrap_call(utilities, _ROUTE_OF, _route_of)


def _route_of(find: Callable[[Any], tuple[str, bool]], request: Any) -> tuple[str, bool]:
    """With `enable_metrics`, a route of an included router, such as /v1/loads, would answer 500."""
    try:
        return find(request)
    except AttributeError:
        return request.url.path, True
