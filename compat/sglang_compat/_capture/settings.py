"""What is chosen when a capture server starts. No request can change any of it."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .._base.errors import error_for, refusal
from .._client.connection import checked_timeout
from .._draft.reading import read_draft
from .._model import dtypes, safe_options
from .._model import layers as layer_rules
from .._model.layers import Method, eagle3_default
from .._model.protocols import ModelConfig
from .._model.safe_options import Features, graphs_in, unsupported_features
from .._options import Translation, Translator
from .._options.rules import Lookup
from .._options.rules.graphs import PREFILL_BACKEND, PREFILL_OFF
from .._releases import changes, drafts, get_release
from .sinks import SinkChoice, choose_sink

SINK_SECONDS = 30
_NAME = "The capture server"
_REFUSED_IN_A_SERVER: Features = {
    "pipeline parallelism": {"pp_size": (1,)},
    "several tokenizer workers": {"tokenizer_worker_num": (1,)},
    "speculative decoding": {},  # see the next row
    "drafts other than EAGLE3, DFlash and DSpark": {
        "speculative_algorithm": ("EAGLE3", "DFLASH", "DSPARK", "eagle3", "dflash", "dspark")
    },
    "prefill-decode multiplexing": {"enable_pdmux": ()},
    "Ray, gRPC, encoder-only or language-only mode": dict.fromkeys(
        ("use_ray", "grpc_mode", "smg_grpc_mode", "encoder_only", "language_only"), ()
    ),
}
_RUST_SERVER = "SGLANG_RUST_SERVER"
# With it, /health takes over a second, and SpecForge's launcher never waits that long.
_HEALTH_GENERATES = "SGLANG_ENABLE_HEALTH_ENDPOINT_GENERATION"


class Settings(NamedTuple):
    method: Method
    layers: tuple[int, ...] | None
    num_draft_layers: int | None
    sink: SinkChoice | None
    sink_timeout: float


def checked_settings(
    method: Method,
    layers: object,
    num_draft_layers: int | None,
    sink: object,
    sink_timeout: float,
    env: Mapping[str, str],
) -> Settings:
    explicit = layer_rules.checked_request(method, layers, num_draft_layers)
    release = get_release()
    if not release.has(changes.CAPTURE_SERVER):
        message = (
            f"The capture server needs SGLang {changes.CAPTURE_SERVER.since} or later, and this is "
            f"{release.version}. Upgrade it, or capture in the trainer's process with load_target."
        )
        raise refusal("unsupported", "release", message)
    seconds = checked_timeout(sink_timeout, "sink_timeout")
    return Settings(method, explicit, num_draft_layers, choose_sink(sink, env), seconds)


def for_capture(translation: Translation, passthrough: Iterable[str]) -> Translation:
    release = get_release()
    refuse_unsupported(translation.kwargs.get)
    _refuse_rust_server(translation.env)
    options = safe_options.without_fusion(translation.kwargs, release)
    options = dtypes.with_checkpoints_dtype(options, translation.env)
    flat, graphs = graphs_in(options, release)
    if graphs.runner is not None:
        message = f"{_NAME} cannot read hidden states from a prefill graph. Turn those graphs off."
        raise refusal("unsupported", PREFILL_BACKEND, message)
    if not flat.get(PREFILL_BACKEND):
        options[PREFILL_OFF] = True
    result = copy.copy(translation)
    result.kwargs = Translator(passthrough=passthrough).keywords(options).kwargs
    defaults = safe_options.default_variables(release)
    if release.reads(_HEALTH_GENERATES):
        defaults[_HEALTH_GENERATES] = "0"
    result.env = {**defaults, **translation.env}
    return result


def refuse_unsupported(option: Lookup, *, set_by_sglang: bool = False) -> None:
    remedy = "SGLang sets it automatically for this model" if set_by_sglang else "Remove it"
    if problems := unsupported_features(option, _NAME, _REFUSED_IN_A_SERVER, remedy):
        raise error_for(problems)
    if set_by_sglang:
        dtypes.refuse_float32_without_kernels(option)


def buffer_tokens(option: Lookup) -> int:
    """How many tokens' states may wait, for each replica: enough to keep its passes full."""
    return 4 * int(option("max_prefill_tokens"))


def _refuse_rust_server(env: Mapping[str, str]) -> None:
    if env.get(_RUST_SERVER, "0").lower() not in ("", "0", "false", "no", "n"):
        message = f"{_NAME} needs SGLang's Python HTTP server. Unset {_RUST_SERVER}."
        raise refusal("unsupported", _RUST_SERVER, message)


def beside_draft(settings: Settings, option: Lookup, target: ModelConfig) -> Settings:
    """With the method and the layers of the server's draft, if any: a model gives out one set."""
    if not option("speculative_algorithm"):
        return settings
    draft = read_draft(option("speculative_draft_model_path"), with_weights=False)
    layers = draft.layers
    if layers is not None and not draft.layers_are_sure:
        architecture = target.hf_config.architectures[0]
        layers = drafts.captured_by(layers, architecture, draft.algorithm, get_release())
    if layers is None and draft.algorithm == "eagle3":
        layers = eagle3_default(target.hf_text_config.num_hidden_layers)
    if layers is None or not draft.takes_states:
        message = "The capture server needs a draft whose config names the layers that it takes."
        raise refusal("unsupported", "speculative_draft_model_path", message)
    is_other_count = settings.num_draft_layers not in (None, len(layers))
    if is_other_count or sorted(settings.layers or layers) != sorted(layers):
        message = (
            f"With speculative decoding, the server captures the draft's layers, {list(layers)}. "
            "Remove layers and num_draft_layers."
        )
        raise refusal("conflict", "layers", message)
    return settings._replace(method=draft.algorithm, layers=settings.layers or tuple(layers))
