"""`load_target`, and the target model as a trainer sees it."""

from __future__ import annotations

import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from .._base.errors import refusal
from .._draft.export import exported
from .._model import layers as layer_rules
from .._model.results import Capture
from .._releases import ReleaseLike, get_release
from .._runtime.model_path import refuse_missing_model
from .target_options import require_supported_release, target_options

if TYPE_CHECKING:
    import torch
    from transformers import PretrainedConfig

    from .loaded_model import LoadedModel
_loading = threading.Lock()


def load_target(
    model_path: str | os.PathLike[str],
    *,
    method: layer_rules.Method = "eagle3",
    layers: Iterable[int] | None = None,
    num_draft_layers: int | None = None,
    tp_group: torch.distributed.ProcessGroup | None = None,
    written_for: ReleaseLike | None = None,
    passthrough: Iterable[str] = (),
    strict: bool = True,
    **options: object,
) -> Target:
    """Load a model in this process, to capture the hidden states that a draft model learns from.

    A process holds one target at a time. Close it, or use it in a `with` block.

    Args:
        model_path: A model's folder, or its name on the hub.
        method: The kind of draft. It chooses the default layers, and how a server captures them.
        layers: Distinct ids, where `k` is the output of decoder layer `k`. For a model of `L`
            layers, "eagle3" defaults to `[1, L // 2 - 1, L - 4]`. Layer `L - 1` cannot be captured
            with prefill graphs on.
        num_draft_layers: For "dflash", in place of `layers`: that many, evenly spaced.
        tp_group: The contiguous ranks that share the model, all of which must call this.
            None loads the whole model on this rank.
        written_for: The release whose meanings `options` have.
        passthrough: Names of options that only your patched SGLang has.
        strict: If false, unsupported and unknown options are dropped with a warning.
        **options: SGLang's options, with the names of any release, such as `dtype="bfloat16"`.
            Without a `dtype`, it is the one that the config states, or else that of most weights.
            Prefill graphs, if you turn them on, default to 4,096 tokens.

    Raises:
        UnsupportedError: The release, the model or an option would not give correct states.
        CompatError: An argument or the checkpoint is wrong. The message names the remedy.
    """
    layers = list(layers) if isinstance(layers, Iterator) else layers  # it is read twice
    if tp_group is None:  # no other rank needs this error, so raise it before torch is imported
        layer_rules.checked_request(method, layers, num_draft_layers)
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
                explicit = layer_rules.checked_request(method, layers, num_draft_layers)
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


def _split_device(options: dict[str, object]) -> tuple[torch.device | None, dict[str, object]]:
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


class Target:
    """A model that returns its hidden states. Get one from `load_target`.

    Attributes:
        config: The model's Transformers config.
    """

    def __init__(self, model: LoadedModel) -> None:
        self.config: PretrainedConfig = model.config
        self._model = model
        self._lock = threading.Lock()  # the pools serve one pass at a time
        self._close = weakref.finalize(self, model.close)
        self._close.atexit = False

    @property
    def layers(self) -> list[int]:
        """The captured layers, in the order in which `Capture.aux` holds them."""
        return list(self._model.layers)

    @property
    def serving_layers(self) -> list[int]:
        """The ids for the draft's config, with which this release's server captures `layers`.

        They differ from `layers` for a few models, such as DeepSeek. Raises `UnsupportedError` if
        no ids make a server give the draft the same states.
        """
        return self._model.serving.layers()

    def draft_config(self, config: Mapping[str, Any] | PretrainedConfig) -> dict[str, Any]:
        """A copy of a draft's config to save with it: the layers and the rope, for any release.

        For a vision model it also records whether the states held Qwen3-VL's visual features.
        Raises `UnsupportedError` if `layers` is not in ascending order.
        """
        model = self._model
        images_on = get_release() if model.limits.vision else None
        return exported(config, model.method, self.layers, model.serving.ids, images_on)

    def capture(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        *,
        logits: bool = False,
        vocabulary: torch.Tensor | None = None,
        pixel_values: torch.Tensor | None = None,
        image_grid_thw: torch.Tensor | None = None,
    ) -> Capture:
        """Run a batch, and return its states on the model's device and in its dtype.

        Every rank of `tp_group` passes the same batch, and each gets the whole result. Your
        autocast, inference mode and TF32 settings do not affect it.

        Args:
            input_ids: `[batch, sequence]`, on any device.
            attention_mask: The same shape, with 0 for padding on the left or the right. Padding
                may hold any id, and positions start at a row's first real token.
            logits: Whether to compute the logits too, a few rows at a time. They are float32 with
                `enable_fp32_lm_head`.
            vocabulary: A 1-D tensor of token ids, to get only their logits, in that order.
            pixel_values: The images, as a Qwen vision model's processor returns them.
            image_grid_thw: Their sizes, from the same processor.

        Raises:
            CompatError: The batch is wrong, or a result holds NaN or infinity. Only a logit may be
                minus infinity. The target can still be used, unless the message says to reload it.
        """
        logits = bool(logits) or vocabulary is not None
        with self._lock:
            return self._require_open().capture(
                input_ids, attention_mask, logits, vocabulary, pixel_values, image_grid_thw
            )

    def embedding_weight(self) -> torch.Tensor:
        """A copy of the input embedding, `[vocabulary, hidden]`. Every rank must call it."""
        with self._lock:
            return self._require_open().embedding_weight()

    def head_weight(self) -> torch.Tensor:
        """A copy of the output head, `[vocabulary, hidden]`. Every rank must call it.

        It does not include the model's logit scale or soft cap.
        """
        with self._lock:
            return self._require_open().head_weight()

    def close(self) -> None:
        """Free the model and its process groups, without waiting for other ranks."""
        with self._lock:
            self._close()

    def _require_open(self) -> LoadedModel:
        if not self._close.alive:
            raise refusal("invalid", "target", "This target is closed. Load another one.")
        return self._model

    def __enter__(self) -> Target:
        return self

    def __exit__(self, *exception: object) -> None:
        if exception and exception[0] is not None:
            close_after_error(self.close)
        else:
            self.close()


def close_after_error(close: Callable[[], None]) -> None:
    """A broken device makes closing fail too, and that must not replace the first error."""
    try:
        close()
    except Exception:
        logging.getLogger(__name__).exception("Closing the target failed as well.")
