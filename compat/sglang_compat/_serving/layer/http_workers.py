"""Takes the layer into the further processes that serve HTTP, such as tokenizer workers.

Each is a new interpreter that imports the app by its name, so it is given a name in this module.
"""

from __future__ import annotations

import importlib
import os
import pickle
import pkgutil
from collections.abc import Callable
from typing import Any

from ..._runtime.inspection import wrap_call, wrap_method

_VARIABLE = "SGLANG_COMPAT_HTTP_WORKERS"
_steps: list[Callable[[], None]] = []


def run_everywhere(step: Callable[[], None]) -> None:
    """Now, and in each such process before it gets the app. `step` is pickled."""
    _steps.append(step)
    step()


def rename_the_app(server: Any) -> None:
    def run_granian(run: Callable[..., None], *args: object, **kwargs: object) -> None:
        wrap_method(importlib.import_module("granian").Granian, "__init__", _init_granian)
        run(*args, **kwargs)

    wrap_method(server.uvicorn.Config, "__init__", _init_uvicorn)
    if hasattr(server, "_run_granian_server"):
        wrap_call(server, "_run_granian_server", run_granian)


def _init_uvicorn(
    init: Callable[..., None], own: object, app: object, *args: Any, **kw: Any
) -> None:
    init(own, _renamed(app), *args, **kw)


def _init_granian(init: Callable[..., None], own: object, target: object, **kwargs: Any) -> None:
    init(own, _renamed(target), **kwargs)


def _renamed(app: object) -> object:
    if not isinstance(app, str):  # this process serves it
        return app
    os.environ[_VARIABLE] = pickle.dumps((app, _steps)).hex()
    return f"{__name__}:app"


def __getattr__(name: str) -> object:
    if name != "app" or _VARIABLE not in os.environ:
        raise AttributeError(name)
    app, steps = pickle.loads(bytes.fromhex(os.environ[_VARIABLE]))
    for step in steps[len(_steps) :]:  # a fork has run them already
        run_everywhere(step)
    return pkgutil.resolve_name(app)
