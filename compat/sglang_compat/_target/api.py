"""`load_target`: every check that needs no weights, and then the load."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterable
from functools import partial
from typing import Any

from .._errors import refusal
from .._releases import ReleaseLike
from . import layers as layer_rules
from .options import require_supported_release, target_options
from .target import Target

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_loading = threading.Lock()


def load_target(
    model_path: str | os.PathLike[str],
    *,
    method: str = "eagle3",
    layers: Iterable[int] | None = None,
    num_draft_layers: int | None = None,
    tp_group: Any = None,
    written_for: ReleaseLike | None = None,
    passthrough: Iterable[str] = (),
    strict: bool = True,
    **options: Any,
) -> Target:
    """Load a model in this process, to capture the hidden states that a draft model learns from.

    Layer `k` is the output of decoder layer `k`. `tp_group` is the trainer's tensor-parallel
    group, or None for this rank alone. `options` are SGLang's, in any release's spelling.
    """
    explicit = layer_rules.checked_request(method, layers, num_draft_layers)
    require_supported_release()  # before torch is missed
    path = _checked_path(model_path)
    from .parallel import ranks_of
    from .session import Session

    ranks = ranks_of(tp_group)
    translated = target_options(
        {**options, "model_path": path}, len(ranks), written_for, passthrough, strict
    )
    with _loading:
        session = Session()
        try:
            session.load(
                translated, ranks, method, partial(layer_rules.select, explicit, num_draft_layers)
            )
        except BaseException as error:
            session.close()
            if _means_missing_model(error):
                message = f"Cannot load {path}. Check the path or hub name, and its files: {error}"
                raise refusal("invalid", "model_path", message) from error
            raise
    return Target(session)


def _means_missing_model(error: BaseException) -> bool:
    """Transformers and the hub raise OSError without an errno; the system's own has one."""
    if isinstance(error, OSError):
        return error.errno is None or isinstance(error, FileNotFoundError)
    return isinstance(error, RuntimeError) and "Cannot find any model weights" in str(error)


def _checked_path(model_path: object) -> str:
    if not isinstance(model_path, (str, os.PathLike)):
        kind = type(model_path).__name__
        raise refusal("invalid", "model_path", f"model_path must be text or a path, not {kind}.")
    path = os.fsdecode(model_path)
    if os.path.isdir(path):
        if not any(os.path.exists(os.path.join(path, n)) for n in ("config.json", "params.json")):
            message = f"{path} has no config.json. Give the folder that holds the model."
            raise refusal("invalid", "model_path", message)
    elif not (os.path.exists(path) or "://" in path or _HUB_NAME.fullmatch(path)):
        message = f"{path} does not exist. Give a model's folder, or its name on the hub."
        raise refusal("invalid", "model_path", message)
    return path
