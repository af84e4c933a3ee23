"""One captured sample, and the file that holds it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from .._base.errors import refusal

if TYPE_CHECKING:
    import torch

FORMAT = "sglang-compat-sample"
FORMAT_VERSION = 1
_AS_JSON = ("layers", "serving_layers", "features", "store_id", "gen")


class Sample(NamedTuple):
    sample_id: str
    store_id: str | None
    gen: int
    tensors: dict[str, torch.Tensor]  # on the CPU, each with a batch axis of 1
    metadata: dict[str, Any]  # model, method, layers, serving_layers, features, sglang_version


def to_bytes(sample: Sample) -> bytes:
    from safetensors.torch import save

    values = {"sample_id": sample.sample_id, "store_id": sample.store_id, "gen": sample.gen}
    values |= sample.metadata
    texts = {name: json.dumps(v) if name in _AS_JSON else v for name, v in values.items()}
    stamp = {"format": FORMAT, "format_version": str(FORMAT_VERSION)}
    data: bytes = save(sample.tensors, {**stamp, **texts})
    return data


def read_sample(path: str | os.PathLike[str]) -> Sample:
    """A file that the capture server wrote, with this or any earlier release of this package."""
    with importing_capture_extra():
        import torch  # noqa: F401  # safetensors would import it later
        from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt") as file:
            texts = dict(file.metadata() or {})
            _check_format(path, texts.pop("format", None), texts.pop("format_version", None))
            # Copies, since the file may be replaced or deleted while they are in use.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        values = {name: json.loads(v) if name in _AS_JSON else v for name, v in texts.items()}
        sample_id, store_id, gen = (
            values.pop("sample_id"),
            values.pop("store_id"),
            values.pop("gen"),
        )
        return Sample(sample_id, store_id, gen, tensors, metadata=values)
    except (OSError, SafetensorError, json.JSONDecodeError, KeyError) as error:
        message = f"Cannot read the sample {path}: {error!r}. Check the path, or capture it again."
        raise refusal("invalid", "path", message) from None


def _check_format(path: object, name: str | None, version: str | None) -> None:
    if name != FORMAT:
        message = f"{path} is not a sample of the capture server. Open it with safetensors."
        raise refusal("invalid", "path", message)
    if version != str(FORMAT_VERSION):
        message = (
            f"{path} has the format version {version}, and this package reads up to "
            f"{FORMAT_VERSION}. Upgrade sglang-compat."
        )
        raise refusal("unsupported", "path", message)


@contextmanager
def importing_capture_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"{error}. Hidden states need the `capture` extra: pip install torch safetensors"
        raise ModuleNotFoundError(message, name=error.name) from None
