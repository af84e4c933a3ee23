"""Takes a model from its config to checked hidden states, whoever builds its `ModelRunner`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from torch.nn import Module

from .._base.errors import warn_once
from .._releases import drafts, get_release
from .._runtime.resolution import lookup_in
from .._runtime.symbols import sglang
from .adapters.batches import Batches
from .adapters.prefill import Prefill
from .dtypes import refuse_narrowed
from .families import hooks, repairs
from .families.configs import complete_config
from .families.vision import vision_of
from .inputs import Limits
from .load_errors import refused
from .parallel import Gather, Setup, check_same_setup
from .protocols import ModelConfig, Runner
from .served_layers import Serving, serving_of
from .validation import architecture, windows
from .validation.incoming_weights import digest_of
from .validation.missing_weights import WeightWatch
from .validation.probe import Probe

_MEDIA_TOKENS = ("image_token_id", "image_token_index", "video_token_id", "audio_token_id")


class Checked(NamedTuple):
    prefill: Prefill
    limits: Limits
    serving: Serving


class Preparation:
    """Layer selection, repairs and validation. Call the methods from top to bottom.

    The constructor runs the checks that need only the config.
    """

    def __init__(
        self,
        model_config: ModelConfig,
        method: str,
        choose_layers: Callable[[int], tuple[int, ...]],
    ) -> None:
        self._batches = Batches()
        self._method = method
        self._text_config = text = model_config.hf_text_config
        self._model_class = architecture.native_class(model_config)
        self._hooks = hooks.hook_names(self._model_class, method)
        self._hook = self._hooks[0]
        self.layers = choose_layers(text.num_hidden_layers)
        last_layer = text.num_hidden_layers - 1
        self._has_last_layer = last_layer in self.layers
        self._hooked = sorted(layer for layer in self.layers if layer != last_layer)
        # Read now, because loading pads some of the config's sizes.
        self.hidden_size, self._vocabulary = text.hidden_size, text.vocab_size
        self._rotary = complete_config(model_config)
        configs = (model_config.hf_config, text)
        tied = any(getattr(config, "tie_word_embeddings", False) for config in configs)
        self._weights = WeightWatch(
            model_config.hf_config, tied, model_config.quantization is not None
        )
        self._hook_ids: list[int] | None = None

    def loading_weights(self, *, exact_digest: bool = False) -> AbstractContextManager[None]:
        """Unless `exact_digest`, `checkpoint_digest` covers only a sample of each weight."""
        self._weights.incoming.reads_every_value = exact_digest
        return self._weights.loading(self._model_class)

    def on_model(self, model: Module) -> None:
        if self._hooked:
            self._hook, self._hook_ids = hooks.mark_with_any(model, self._hooks, self._hooked)
        if self._has_last_layer:
            hooks.capture_last_layer(model)
        repairs.repair_model(model)
        repairs.repair_rotary(model, self._rotary)

    def on_attention(self, runner: Runner) -> None:
        repairs.repair_attention(runner)

    def check(self, runner: Runner, gather: Gather) -> Checked:
        """Runs passes, on every rank."""
        refuse_narrowed(runner.model_config, lookup_in(runner.server_args))
        architecture.check_built_as_configured(runner.model, self._text_config, self._rotary)
        shape = (len(self.layers), self.hidden_size)
        prefill = Prefill(runner, self._batches, shape)
        architecture.check_split(runner.model, self._text_config, prefill.split)
        if self._has_last_layer and prefill.has_graphs:
            problem = "a prefill graph hides the last layer's output"
            raise refused(type(runner.model).__name__, problem, "Turn prefill graphs off")
        limits = _limits_of(runner, self._vocabulary)
        settings = {"layers": self.layers, "dtype": runner.model_config.dtype, **limits._asdict()}
        setups = gather(Setup(settings, self._weights.incoming.fingerprints))
        check_same_setup(setups)
        self.checkpoint_digest = digest_of(setup.fingerprints for setup in setups)
        probe = Probe(prefill, limits, self.layers, gather)
        observed = probe.observe(self._weights)
        hook_is_wrong = probe.wrong_state(observed) is not None
        if hook_is_wrong:
            repairs.complete_captured_states(runner.model, self._hooked)
            observed = probe.observe(self._weights)
            if error := probe.wrong_state(observed):
                raise error
        probe.check_independence(observed)
        probe.check_attention_groups(observed)
        bounds = list(windows.position_limits(runner.model, self._text_config))
        if window := windows.ignored_window(prefill, probe.text):
            bounds.append(window)
        limits = limits._replace(window=min(bounds, key=lambda bound: bound.size, default=None))
        serves_last_layer = self._has_last_layer and drafts.SERVES_LAST_LAYER.holds(
            self._model_class.__name__, self._method, get_release()
        )
        serving = serving_of(
            self._method,
            self._hook,
            self.layers,
            sorted(self.layers) if serves_last_layer else self._hook_ids,
            hook_is_wrong=hook_is_wrong,
            lacks_last_layer=self._has_last_layer and not serves_last_layer,
        )
        return Checked(prefill, limits, serving)


def warn_of_narrow_cache(runner: Runner) -> None:
    """SGLang chooses FP8 by itself for some checkpoints and GPUs."""
    if runner.kv_cache_dtype.itemsize == 1:
        warn_once(
            f"SGLang chose {runner.kv_cache_dtype} for this model's keys and values, as its server "
            "would. For states that match Transformers, give kv_cache_dtype='bfloat16'."
        )


def _limits_of(runner: Runner, vocabulary: int) -> Limits:
    config, requests = runner.model_config, runner.req_to_token_pool
    media = (getattr(config.hf_config, name, None) for name in _MEDIA_TOKENS)
    slots = requests.available_size()
    return Limits(
        vocabulary=vocabulary,
        media_tokens=tuple(token for token in media if isinstance(token, int)),
        context=config.context_len,
        models_context=sglang("configs.model_config.get_context_length")(config.hf_text_config),
        tokens=free_tokens(runner),
        sequences=min(slots, getattr(runner, "max_running_requests", None) or slots),
        page=runner.page_size,
        vision=vision_of(runner),
    )


def free_tokens(runner: Runner) -> int:
    """A model with sliding windows may have two pools, and a prefill fills both."""
    allocator = runner.token_to_kv_pool_allocator
    try:
        return int(allocator.available_size())
    except NotImplementedError:  # 0.5.8, for one, has only a separate count for each pool
        return int(min(allocator.full_available_size(), allocator.swa_available_size()))
