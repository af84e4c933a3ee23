"""`load_target`: every check that needs no weights, and then the load."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from .._base.errors import refusal
from .._model import layers as layer_rules
from .._releases import ReleaseLike
from .._runtime.model_path import refuse_missing_model
from .options import require_supported_release, target_options
from .target import Target, close_after_error

if TYPE_CHECKING:
    import torch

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
    group, or None for this rank alone. `options` are SGLang's, with the names of any release.
    """

    @cache  # `layers` may be an iterator, which can be read only once
    def explicit_layers() -> tuple[int, ...] | None:
        return layer_rules.checked_request(method, layers, num_draft_layers)

    if tp_group is None:  # no other rank needs this error, so raise it before torch is imported
        explicit_layers()
    require_supported_release()
    from .._model.load_errors import explained
    from .._model.parallel import layout_of
    from .loaded_model import LoadedModel
    from .rank_sync import RankSync

    with _loading:
        sync = RankSync(layout_of(tp_group), tp_group)
        model = LoadedModel(sync)
        try:
            # A path can be wrong on one machine alone, so every rank must get the error.
            with sync.step():
                explicit = explicit_layers()
                path = checked_path(model_path)
                device, options = _split_device(options)
                translated = target_options(
                    {**options, "model_path": path}, sync.layout, written_for, passthrough, strict
                )
                choose_layers = partial(layer_rules.select, explicit, num_draft_layers)
                with explained(path, translated.user_options):
                    model.load(translated, device, method, choose_layers)
        except BaseException:
            close_after_error(model.close)
            raise
    return Target(model)


def _split_device(options: dict[str, Any]) -> tuple[torch.device | None, dict[str, Any]]:
    """SGLang takes a kind of device, such as "cuda". Torch users also give "cuda:1"."""
    import torch

    given = options.get("device")
    has_index = isinstance(given, str) and ":" in given
    if not has_index and not isinstance(given, torch.device):
        return None, options
    try:
        device = torch.device(given)
    except RuntimeError as error:
        raise refusal("invalid", "device", f"device={given!r} is not a device: {error}") from None
    if device.type == "cpu":
        return None, {**options, "device": "cpu"}
    count = torch.get_device_module(device).device_count()
    if (device.index or 0) >= count:
        message = f"device={given!r} does not exist. This process sees {count} such device(s)."
        raise refusal("invalid", "device", message)
    return device, {**options, "device": device.type}


def checked_path(model_path: object) -> str:
    if not isinstance(model_path, (str, os.PathLike)):
        kind = type(model_path).__name__
        raise refusal("invalid", "model_path", f"model_path must be text or a path, not {kind}.")
    path = os.fsdecode(model_path)
    if os.path.isdir(path):
        configs = [os.path.join(path, name) for name in ("config.json", "params.json")]
        if not any(os.path.exists(config) for config in configs):
            message = f"{path} has no config.json. Give the folder that holds the model."
            raise refusal("invalid", "model_path", message)
    else:
        refuse_missing_model(path)
    return path
