"""One captured sample, and the file that holds it."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from .._base.errors import CompatError, refusal
from .._base.files import safetensors_header
from .spec import DTYPES

if TYPE_CHECKING:
    import torch

FORMAT = "sglang-compat-sample"
FORMAT_VERSION = 2
_AS_JSON = ("layers", "serving_layers", "features", "store_id", "gen")
_OF_THE_FILE = ("format", "format_version", "checksum")


class Sample(NamedTuple):
    """The stored states of one row."""

    sample_id: str
    store_id: str | None
    gen: int  # the client's own number for this version of the sample
    tensors: dict[str, torch.Tensor]  # on the CPU, each with a batch axis of 1
    metadata: dict[str, Any]  # see docs/reference/capture-formats.md


class Header(NamedTuple):
    metadata: dict[str, Any]  # a `Sample`'s, with its sample_id, store_id and gen
    shapes: dict[str, list[int]]
    dtypes: dict[str, str]  # as safetensors names them


def bytes_of(tensor: torch.Tensor) -> memoryview:
    """Its own memory, if it is contiguous."""
    import torch

    return memoryview(tensor.reshape(-1).view(torch.uint8).numpy())


def to_buffers(sample: Sample) -> list[memoryview]:
    """The parts of its file. The tensors are not copied."""
    values = {"sample_id": sample.sample_id, "store_id": sample.store_id, "gen": sample.gen}
    values |= sample.metadata
    texts = {name: json.dumps(v) if name in _AS_JSON else str(v) for name, v in values.items()}
    texts |= {"format": FORMAT, "format_version": str(FORMAT_VERSION)}
    return as_safetensors(sample.tensors, {**texts, "checksum": _checksum(sample.tensors, texts)})


def as_safetensors(tensors: Mapping[str, torch.Tensor], texts: dict[str, str]) -> list[memoryview]:
    """A header and each tensor's own memory. `safetensors.save` would copy them twice."""
    header: dict[str, object] = {"__metadata__": texts}
    parts, end = [], 0
    # The widest type first, so that every tensor is aligned.
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].element_size()):
        start, end = end, end + tensor.nbytes
        dtype = DTYPES[dtype_of(tensor)]
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [start, end]}
        parts.append(bytes_of(tensor))
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return [memoryview(len(text).to_bytes(8, "little") + text), *parts]


def dtype_of(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _checksum(tensors: Mapping[str, torch.Tensor], texts: dict[str, str]) -> str:
    """Of the metadata, and of each tensor's name, type, shape and bytes."""
    layout = {name: [dtype_of(tensor), tensor.shape] for name, tensor in tensors.items()}
    value = zlib.crc32(json.dumps([texts, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        value = zlib.crc32(bytes_of(tensors[name]), value)
    return f"crc32:{value:08x}"


def read_sample(path: str | os.PathLike[str]) -> Sample:
    """Read a sample file of any format version.

    Raises:
        CompatError: The file is damaged or incomplete, or is not a sample.
    """
    with importing_capture_extra():
        import numpy  # noqa: F401  # torch would import it later
        import torch  # noqa: F401  # safetensors would import it later
        from safetensors import SafetensorError, safe_open

    with _reading(path, SafetensorError):
        with safe_open(path, "pt") as file:
            texts = dict(file.metadata() or {})
            values = _metadata(path, texts, file.keys())
            # Copies, since the file may be replaced or deleted while they are in use.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        checksum = texts.pop("checksum", None)
        if (checksum or texts["format_version"] != "1") and checksum != _checksum(tensors, texts):
            raise ValueError("it is damaged, since its checksum does not match")
        names = values.pop("sample_id"), values.pop("store_id"), values.pop("gen")
        return Sample(*names, tensors, metadata=values)


def read_header(path: str | os.PathLike[str]) -> Header:
    """It reads no tensors. So it notices a file that was cut short, but not a changed byte."""
    with _reading(path, TypeError, AttributeError, IndexError):
        entries, size = safetensors_header(path)
        values = _metadata(path, entries.pop("__metadata__", {}), list(entries))
        if size != max((entry["data_offsets"][1] for entry in entries.values()), default=0):
            raise ValueError("it is incomplete, since its size does not match its header")
        shapes = {name: entry["shape"] for name, entry in entries.items()}
        return Header(values, shapes, {name: entry["dtype"] for name, entry in entries.items()})


def _metadata(path: object, texts: dict[str, str], tensors: list[str]) -> dict[str, Any]:
    if texts.get("format") != FORMAT:
        message = f"{path} is not a sample of the capture server. Open it with safetensors."
        raise refusal("invalid", "path", message)
    if int(texts["format_version"]) > FORMAT_VERSION:
        message = (
            f"{path} has the format version {texts['format_version']}, and this package reads up "
            f"to {FORMAT_VERSION}. Upgrade sglang-compat."
        )
        raise refusal("unsupported", "path", message)
    values: dict[str, Any] = {
        name: json.loads(text) if name in _AS_JSON else text
        for name, text in texts.items()
        if name not in _OF_THE_FILE
    }
    if missing := set(values.get("features", {}).values()).difference(tensors):
        raise ValueError(f"it is incomplete, since it has no tensor {min(missing)}")
    return values


@contextmanager
def _reading(path: object, *also: type[Exception]) -> Iterator[None]:
    faults: tuple[type[Exception], ...] = (OSError, ValueError, KeyError, *also)
    try:
        yield
    except CompatError:
        raise
    except faults as error:
        cause = f"its header has no {error}" if isinstance(error, KeyError) else error
        remedy = "Check the path, or delete the file and capture it again."
        message = f"Cannot read the sample {path}: {cause}. {remedy}"
        raise refusal("invalid", "path", message) from None


@contextmanager
def importing_capture_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"{error}. Install the `capture` extra: pip install torch numpy safetensors"
        raise ModuleNotFoundError(message, name=error.name) from None
