"""Which of the target's layers a draft was trained on, and where a config says so.

Layer `k` is the output of decoder layer `k`. vLLM and speculators call that layer `k + 1`.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._base.errors import refusal
from .._model.layers import Method
from .files import Config
from .formats import VLLM_EAGLE3, architecture_of, bad_value, is_speculators

Layers = tuple[int, ...]
# The ids that SGLang needs depend on the target and the release. These do not.
OWN_KEY = "sglang_compat_layers"
EAGLE3_KEY = "eagle_aux_hidden_state_layer_ids"
_SPECULATORS_KEY = "aux_hidden_state_layer_ids"


def place_of(algorithm: Method) -> tuple[str, str]:
    if algorithm == "eagle3":
        return "eagle_config", EAGLE3_KEY
    return "dflash_config", "target_layer_ids"


def path_of(algorithm: Method) -> str:
    return ".".join(place_of(algorithm))


def speculators_key(algorithm: Method) -> str:
    return EAGLE3_KEY if algorithm == "eagle3" else _SPECULATORS_KEY


def read_by_sglang(config: Config, algorithm: Method) -> Layers | None:
    section, key = place_of(algorithm)
    ids = _ids(config.get(section) or {}, key)
    if algorithm == "dspark":
        ids = _ids(config, "dspark_target_layer_ids") or ids
    return ids if algorithm == "eagle3" else ids or _ids(config, key)


def stated(config: Config, algorithm: Method) -> Layers | None:
    """The layers, if the config gives them in a way that no release's hook bears on."""
    for_sglang = read_by_sglang(config, algorithm)
    key = speculators_key(algorithm) if config.get(OWN_KEY) is None else OWN_KEY
    ids = _ids(config, key)
    if ids is None:
        return None
    counts_from_one = key != OWN_KEY and _is_vllms(config)
    layers = shifted(ids, -1) if counts_from_one else ids
    if for_sglang is None:
        return layers
    if key == EAGLE3_KEY and not counts_from_one and ids in (for_sglang, shifted(for_sglang, 1)):
        return None  # a copy for vLLM
    if for_sglang not in (layers, shifted(layers, 1)):
        message = (
            f"In the draft's config, {key} is {list(ids)}, but {path_of(algorithm)} is "
            f"{list(for_sglang)}. Delete the one that was not used in training."
        )
        raise refusal("conflict", key, message)
    return layers


def _is_vllms(config: Config) -> bool:
    return is_speculators(config) or architecture_of(config) in VLLM_EAGLE3


def may_be_vllms(config: Config, depth: int | None) -> bool:
    """Whether only the top-level key gives the layers, and it holds vLLM's default ids."""
    if depth is None or config.get(EAGLE3_KEY) != [2, depth // 2, depth - 3]:
        return False
    is_alone = not config.get(OWN_KEY) and read_by_sglang(config, "eagle3") is None
    return is_alone and not _is_vllms(config)


def with_ids(
    config: Config, algorithm: Method, ids: Sequence[int], layers: Sequence[int]
) -> Config:
    """The keys to set, so that SGLang reads `ids`, which stand for `layers`."""
    section, key = place_of(algorithm)
    changes: Config = {section: {**(config.get(section) or {}), key: list(ids)}}
    if "dspark_target_layer_ids" in config:
        changes["dspark_target_layer_ids"] = list(ids)
    if tuple(ids) != tuple(layers):
        changes[OWN_KEY] = list(layers)
    return changes


def without_ids(config: Config) -> Config:
    top_level = (OWN_KEY, EAGLE3_KEY, _SPECULATORS_KEY, "target_layer_ids")
    return {key: value for key, value in config.items() if key not in top_level}


def shifted(ids: Layers, by: int) -> Layers:
    return tuple(layer + by for layer in ids)


def _ids(config: Config, key: str) -> Layers | None:
    ids = config.get(key)
    if ids is None:
        return None
    if not (isinstance(ids, (list, tuple)) and ids and all(type(item) is int for item in ids)):
        raise bad_value(key, ids, "a list of whole numbers")
    return tuple(ids)
