"""The dtype of a target that was given none: its checkpoint's.

SGLang's own "auto" turns float32 into float16, and takes a config without a dtype for float32.
"""

from __future__ import annotations

import json
import math
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._base.errors import refusal
from .._base.files import safetensors_header
from .._options.rules import Lookup
from .protocols import ModelConfig

_FROM_SAFETENSORS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_TEXT_CONFIGS = ("text_config", "llm_config", "language_config", "thinker_config")
_FIRST_FILES = ("model.safetensors", "model*-*01-of-*.safetensors")
_FLOAT32_ATTENTION = ("triton", "torch_native", "flex_attention")


def with_checkpoints_dtype(options: Mapping[str, Any], env: Mapping[str, str]) -> dict[str, Any]:
    """Unchanged if the checkpoint cannot be read here. SGLang then reads it, or says why not."""
    is_on_modelscope = env.get("SGLANG_USE_MODELSCOPE", "").lower() in ("1", "true")
    is_readable = os.path.isdir(options["model_path"]) or not is_on_modelscope
    if options.get("dtype") not in (None, "auto") or not is_readable:
        return dict(options)
    try:
        return {**options, "dtype": _checkpoints_dtype(options)}
    except (OSError, ValueError):
        return dict(options)


def _checkpoints_dtype(options: Mapping[str, Any]) -> str:
    config = json.loads(_config_file(options).read_bytes())
    overrides = json.loads(options.get("json_model_override_args") or "{}")
    stated = _dtypes_in(overrides) or _dtypes_in(config)
    if options.get("quantization") or _values_of("quantization_config", config):
        # Quantised kernels compute in half precision.
        return stated.pop() if stated in ({"float16"}, {"bfloat16"}) else "auto"
    if len(stated) == 1:
        return stated.pop()
    # If that is unknown too, float32 holds the values of any checkpoint.
    return _dtype_of_weights(_folder_of_weights(options)) or "float32"


def _config_file(options: Mapping[str, Any]) -> Path:
    path = options["model_path"]
    if os.path.exists(path):
        return Path(path, "config.json")
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(path, "config.json", revision=options.get("revision")))


def _folder_of_weights(options: Mapping[str, Any]) -> Path:
    """From the hub it fetches the first file, to where SGLang will look for it."""
    path = options["model_path"]
    if os.path.exists(path):
        return Path(path)
    from huggingface_hub import snapshot_download

    place = {"revision": options.get("revision"), "cache_dir": options.get("download_dir")}
    return Path(snapshot_download(path, allow_patterns=list(_FIRST_FILES), **place))


def _dtypes_in(config: object) -> set[str]:
    names = _values_of("dtype", config) or _values_of("torch_dtype", config)
    return {str(name).removeprefix("torch.") for name in names} & {*_FROM_SAFETENSORS.values()}


def _values_of(key: str, config: object) -> list[object]:
    """In a config, and in those of its language model."""
    if not isinstance(config, dict):
        return []
    nested = [value for name in _TEXT_CONFIGS for value in _values_of(key, config.get(name))]
    return [config[key], *nested] if config.get(key) else nested


def _dtype_of_weights(folder: Path) -> str | None:
    """That of most values, since a checkpoint may keep its norms or routers in float32."""
    counts: Counter[str] = Counter()
    for file in (file for pattern in _FIRST_FILES for file in folder.glob(pattern)):
        header, _ = safetensors_header(file)
        for entry in header.values():
            if entry.get("dtype") in _FROM_SAFETENSORS and "shape" in entry:
                counts[_FROM_SAFETENSORS[entry["dtype"]]] += math.prod(entry["shape"])
    return max(counts, key=counts.__getitem__, default=None)


def refuse_float32_without_kernels(option: Lookup) -> None:
    """For the options as SGLang has resolved them."""
    backend = option("prefill_attention_backend") or option("attention_backend")
    is_float32 = option("dtype") in ("float32", "float")
    if is_float32 and option("device") == "cuda" and backend not in _FLOAT32_ATTENTION:
        message = (
            "The dtype is float32 (by default it is the checkpoint's), and SGLang's "
            f"{backend or 'default'} attention does not run that on a GPU. Give dtype='bfloat16', "
            "or attention_backend='triton' to stay in float32."
        )
        raise refusal("unsupported", "dtype", message)


def refuse_narrowed(model_config: ModelConfig, option: Lookup) -> None:
    """For a checkpoint that only SGLang could read, such as one in an object store."""
    if option("dtype") != "auto" or model_config.quantization is not None:
        return
    chosen = str(model_config.dtype).removeprefix("torch.")
    if chosen != "float32" and _dtypes_in(model_config.hf_config.to_dict()) == {"float32"}:
        message = (
            f"SGLang would run this float32 checkpoint in {chosen}. "
            "Give dtype='float32', or dtype='bfloat16' on a GPU."
        )
        raise refusal("unsupported", "dtype", message)
