"""Lets Transformers 4 load a tokenizer that Transformers 5 saved."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._base.files import is_hub_name
from .._base.mended_copy import mended_copy

OPTION = "tokenizer_path"
_CONFIG = "tokenizer_config.json"
_WEIGHTS = ["*.safetensors", "*.bin", "*.pt", "*.pth", "*.gguf", "*.onnx"]


def with_loadable_tokenizer(options: Mapping[str, Any]) -> dict[str, Any]:
    """A server's options. If its tokenizer needs it, they name a mended copy."""
    location = options.get(OPTION) or options.get("model_path")
    copy = location and mended_tokenizer(location, options.get("revision"))
    return {**options, OPTION: copy} if copy else dict(options)


def mended_tokenizer(location: str | os.PathLike[str], revision: str | None) -> str | None:
    """The folder of a copy that loads. None if the tokenizer needs no copy."""
    if not _has_transformers_4():
        return None
    try:
        file = _config_file(os.fspath(location), revision)
        saved = json.loads(file.read_bytes())
        mended = _for_transformers_4(saved)
    except Exception:  # SGLang reports it, if it needs the tokenizer
        return None
    if mended == saved:
        return None
    if not os.path.isdir(location):
        import huggingface_hub as hub

        hub.snapshot_download(location, revision=revision, ignore_patterns=_WEIGHTS)
    return mended_copy(file, mended, "tokenizers", OPTION)


def _has_transformers_4() -> bool:
    from importlib.metadata import distributions

    installed = distributions(name="transformers")
    return next((each.version.startswith("4.") for each in installed), False)


def _config_file(location: str, revision: str | None) -> Path:
    if os.path.isdir(location) or not is_hub_name(location):
        return Path(location, _CONFIG).absolute()
    import huggingface_hub as hub

    return Path(hub.hf_hub_download(location, _CONFIG, revision=revision))


def _for_transformers_4(saved: Mapping[str, Any]) -> dict[str, Any]:
    mended = dict(saved)
    if isinstance(saved.get("extra_special_tokens"), list):  # there, this key holds a dict
        mended["additional_special_tokens"] = mended.pop("extra_special_tokens")
    if saved.get("tokenizer_class") == "TokenizersBackend":
        mended["tokenizer_class"] = "PreTrainedTokenizerFast"
    return mended
