"""Compares new weights with the checkpoint that a server started from, where that can be read.

SGLang reports success for a name that it does not know, a matrix that is too large, and a
checkpoint that lacks files.
"""

from __future__ import annotations

import json
import math
import os
import struct
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from .._base.errors import refusal, warn

Shapes = Mapping[str, Sequence[int]]
_INDEX = "model.safetensors.index.json"
# A tied head, and buffers that only old checkpoints hold.
_OPTIONAL = ("lm_head.weight", ".inv_freq")


def shapes_in(folder: object) -> Shapes:
    """Empty unless it is a folder of safetensors files on this machine."""
    shapes = {}
    try:
        for file in _weight_files(Path(str(folder))):
            with file.open("rb") as stream:
                (length,) = struct.unpack("<Q", stream.read(8))
                header = json.loads(stream.read(min(length, file.stat().st_size)))
            shapes.update(
                {name: entry["shape"] for name, entry in header.items() if "shape" in entry}
            )
    except (OSError, ValueError, KeyError, TypeError, AttributeError, struct.error):
        return {}
    return shapes


def _weight_files(folder: Path) -> list[Path]:
    if not (folder / _INDEX).exists():
        return sorted(folder.glob("*.safetensors"))
    listed = json.loads((folder / _INDEX).read_bytes())["weight_map"].values()
    return [folder / name for name in sorted(set(listed))]


def check_tensors(tensors: Iterable[tuple[str, Sequence[int]]], original: Shapes) -> None:
    unknown = []
    for name, shape in tensors:
        if name not in original:
            if not name.endswith(_OPTIONAL):
                unknown.append(name)
        elif _shapes_differ(shape, original[name]):
            message = (
                f"{name} has the shape {list(shape)}, but {list(original[name])} in the server's "
                "checkpoint. Give the whole weight, in the checkpoint's layout."
            )
            raise refusal("invalid", name, message)
    if original and unknown:  # only a warning, since a model may take other names too
        warn(
            f"The server's checkpoint has no weight named {unknown[0]} "
            f"(unknown names: {len(unknown)}). "
            "SGLang ignores unknown names, and still reports success."
        )


def _shapes_differ(shape: Sequence[int], expected: Sequence[int]) -> bool:
    """A scale may be stored as a scalar, or with axes of 1."""
    are_scalars = math.prod(shape) == 1 and math.prod(expected) == 1
    return not are_scalars and list(shape) != list(expected)


def check_folder(path: str, original: Shapes) -> None:
    try:
        absent = [file.name for file in _weight_files(Path(path)) if not file.exists()]
    except OSError:
        return  # the server may be allowed to read what we are not
    except (ValueError, KeyError, TypeError, AttributeError):
        message = f"{_INDEX} in {path} is damaged. Wait until it is written, or save it again."
        raise refusal("invalid", "model_path", message) from None
    if absent:
        message = (
            f"{absent[0]} is in the index of {path}, but is missing. Wait until it is written."
        )
        raise refusal("invalid", "model_path", message)
    if shapes := shapes_in(path):
        check_tensors(shapes.items(), original)
        required = [name for name in original if not name.endswith(_OPTIONAL)]
        left_out = [name for name in required if name not in shapes]
        if left_out:
            warn(
                f"{path} has no weight named {left_out[0]} (missing weights: {len(left_out)}). "
                "The server keeps the old values of missing weights."
            )


def path_for_server(model_path: object, is_local: bool) -> str:
    if not isinstance(model_path, (str, os.PathLike)):
        raise refusal("invalid", "model_path", "model_path must be a string or a path.")
    path = os.fsdecode(model_path)
    if os.path.exists(path):
        return os.path.abspath(path)  # the server has a working folder of its own
    # Most releases crash on a path that they cannot read.
    if is_local and path.startswith(("/", ".")):
        message = f"{path} does not exist. Give the folder that holds the new weights."
        raise refusal("invalid", "model_path", message)
    return path
