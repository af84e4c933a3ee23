"""A model's config and the headers of its weights, from a folder or the hub."""

from __future__ import annotations

import copy
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .._base.errors import CompatError, refusal
from .._base.files import (
    Text,
    UnreadableError,
    decode,
    is_hub_name,
    json_value,
    read_bytes,
    safetensors_header,
)
from .._client.updates import checkpoints

Config = dict[str, Any]
CONFIG = "config.json"
DRAFT_OPTION = "speculative_draft_model_path"
_INTEGERS = {"I64": "q", "I32": "i", "BOOL": "B"}


class Source(NamedTuple):
    """Where a model is. `role` is "draft" or "target"."""

    role: str
    location: str
    revision: str | None = None
    cache: str | None = None

    @property
    def is_local(self) -> bool:
        return os.path.lexists(self.location)

    @property
    def is_only_a_config(self) -> bool:
        return os.path.isfile(self.location)

    def invalid(self, message: str) -> CompatError:
        return refusal("invalid", self.role, message)


class ConfigFile(NamedTuple):
    path: str
    text: Text
    config: Config


def as_config(given: object) -> Config | None:
    """A mapping or a Transformers config, as a new dict. None for anything else."""
    values = given.to_dict() if hasattr(given, "to_dict") else given
    return copy.deepcopy(dict(values)) if isinstance(values, Mapping) else None


def source_of(role: str, given: object) -> Source:
    if isinstance(given, Source):
        return given
    if not isinstance(given, (str, os.PathLike)):
        message = f"{role} must be a folder, a hub id or a config, not {type(given).__name__}."
        raise refusal("invalid", role, message)
    return Source(role, os.fspath(given))


def draft_source(options: Mapping[str, Any]) -> Source:
    """Of the draft in a server's options."""
    revision = options.get("speculative_draft_model_revision")
    return Source("draft", os.fspath(options[DRAFT_OPTION]), revision, options.get("download_dir"))


def read_config(source: Source) -> ConfigFile:
    if source.is_only_a_config:
        path = source.location
    elif source.is_local:
        path = os.path.join(source.location, CONFIG)
    else:
        path = _from_hub(source, whole=False)
    try:
        text = decode(read_bytes(path))
        config = json_value(text.content)
    except UnreadableError as error:
        remedy = f"Give the {source.role}'s folder, with its complete {CONFIG}."
        line = f" (line {error.line})" if error.line > 1 else ""
        raise source.invalid(f"{path} cannot be read: {error}{line}. {remedy}") from None
    if not isinstance(config, dict):
        raise source.invalid(f"{path} must hold a JSON object. Save the config again.")
    return ConfigFile(path, text, config)


def folder_of(source: Source) -> Path:
    """It downloads a model from the hub."""
    return Path(source.location if source.is_local else _from_hub(source, whole=True)).absolute()


def _from_hub(source: Source, *, whole: bool) -> str:
    name, remedy = source.location, f"Give the {source.role}'s folder, or its name on the hub."
    if not is_hub_name(name):
        raise source.invalid(f"{name} does not exist. {remedy}")
    import huggingface_hub as hub

    where = {"revision": source.revision, "cache_dir": source.cache}
    try:
        if whole:
            return str(hub.snapshot_download(name, **where))
        return str(hub.hf_hub_download(name, CONFIG, **where))
    except Exception as error:  # the hub's client raises many kinds
        cause = type(error).__name__
        message = f"{name} is not a folder here, and the hub does not give it ({cause}). {remedy}"
        raise source.invalid(message) from error


def read_weights(source: Source) -> checkpoints.Weights | None:
    """None if there are none, or if only torch could read them and it is not installed."""
    try:
        checkpoint = checkpoints.read(source.location, source.revision, source.cache)
    except CompatError as error:
        raise source.invalid(str(error)) from None
    return checkpoint.weights if checkpoint else None


def read_integers(folder: Path, name: str) -> list[int] | None:
    """The values of one small tensor. None unless a safetensors file there has it."""
    for path in sorted(folder.glob("*.safetensors")):
        header, data_size = safetensors_header(path)
        if name in header and header[name]["dtype"] in _INTEGERS:
            start, end = header[name]["data_offsets"]
            code = _INTEGERS[header[name]["dtype"]]
            with path.open("rb") as file:
                file.seek(start - data_size, os.SEEK_END)
                data = file.read(end - start)
            return [value for (value,) in struct.iter_unpack(f"<{code}", data)]
    return None
