"""The names, shapes and dtypes in a checkpoint, and how new weights must fit them.

SGLang reports success for a name that it does not know, a matrix that is too large, a dtype that
it must round, and a checkpoint that lacks files.
"""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._base.errors import CompatError, refusal
from ..._base.files import is_hub_name, safetensors_header
from ..._base.suggestions import did_you_mean, nearest

if TYPE_CHECKING:
    import torch

_FORMATS = {
    "*.safetensors": "model.safetensors.index.json",
    "*.bin": "pytorch_model.bin.index.json",
    "*.pt": None,
}
_NOT_WEIGHTS = re.compile(r"(training_args|optimizer|scheduler|scaler)\.(bin|pt)")
_DTYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    "I64": "int64",
    "I32": "int32",
    "I16": "int16",
    "I8": "int8",
    "U8": "uint8",
    "BOOL": "bool",
}
_WIDE_FLOATS = ("float64", "float32", "float16", "bfloat16")
_HEAD = "lm_head.weight"
# Rotary buffers, which SGLang computes itself, and the layers of a built-in draft.
_SKIPPED = re.compile(r"[._](inv_freq|cos_cached|sin_cached)$|(^|\.)mtp[._]")
_LAYER = re.compile(r"^model\.layers\.(\d+)\.")
_WRAPPERS = re.compile(
    r"(?<![^.])(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."
)
_REMEDY = "Wait until it is written, or save or download it again."


class Weight(NamedTuple):
    shape: tuple[int, ...]
    dtype: str  # torch's name, without its prefix

    @classmethod
    def of(cls, shape: Iterable[int], dtype: object) -> Weight:
        return cls(tuple(shape), str(dtype).removeprefix("torch."))


Weights = Mapping[str, Weight]


def weights_of(pairs: Iterable[tuple[str, torch.Tensor]]) -> Weights:
    return {name: Weight.of(tensor.shape, tensor.dtype) for name, tensor in pairs}


class Checkpoint(NamedTuple):
    weights: Weights
    ties_head: bool = False
    depth: int | None = None
    rope: Mapping[str, object] = {}  # those of its base and its factor that the config states

    def may_skip(self, name: str) -> bool:
        """Whether SGLang leaves a weight of this name out on purpose."""
        layer = _LAYER.match(name)
        if layer and self.depth is not None and int(layer[1]) >= self.depth:
            return name in self.weights  # DeepSeek keeps its draft there
        return bool(_SKIPPED.search(name)) or (self.ties_head and name.endswith(_HEAD))

    def missing_from(self, other: Weights) -> list[str]:
        return [name for name in self.weights if name not in other and not self.may_skip(name)]

    def require_same_rope(self, new: Checkpoint, location: str, overrides: object) -> None:
        """SGLang would load the weights, and keep its old rope. `overrides` replace both."""
        differing = [
            key for key in self.rope if new.rope.get(key, self.rope[key]) != self.rope[key]
        ]
        if differing and "rope_" not in str(overrides):
            key = differing[0]
            message = (
                f"The rope's {key} is {new.rope[key]} in {location}, but {self.rope[key]} in the "
                "server's checkpoint. An update cannot change it, so start a new server."
            )
            raise refusal("conflict", "model_path", message)

    def check_known(self, new: Weights) -> list[str]:
        """Refuses a weight that does not fit. Returns the names that this checkpoint lacks."""
        for name, weight in new.items():
            if name in self.weights:
                _check_fit(name, weight, self.weights[name])
        return [name for name in new if name not in self.weights]


def _check_fit(name: str, given: Weight, expected: Weight) -> None:
    are_scalars = math.prod(given.shape) == 1 == math.prod(expected.shape)
    if given.shape != expected.shape and not are_scalars:
        message = (
            f"{name} has the shape {list(given.shape)}, but {list(expected.shape)} in the server's "
            "checkpoint. Give the whole weight, in the checkpoint's layout."
        )
        raise refusal("invalid", name, message)
    are_wide = given.dtype in _WIDE_FLOATS and expected.dtype in _WIDE_FLOATS
    # Tables of ids are stored in several integer types, and a quantised weight is a matrix.
    is_a_table = "int" in given.dtype and "int" in expected.dtype and "weight" not in name
    if given.dtype != expected.dtype and not are_wide and not is_a_table:
        message = (
            f"{name} is {given.dtype}, but {expected.dtype} in the server's checkpoint. SGLang "
            "would cast it and keep the old scales. Quantise the weights as the checkpoint does, "
            "and send their scales too."
        )
        raise refusal("invalid", name, message)


def unknown_weights(names: list[str], known: Collection[str], remedy: str = "") -> CompatError:
    first = names[0]
    if prefix := _WRAPPERS.search(first):
        hint = f" Remove {prefix[0]!r}, which DDP, FSDP or torch.compile has added."
    else:
        alike = [name for name in known if abs(len(name) - len(first)) < 3][:2000]
        hint = did_you_mean(nearest(first, alike)) or " Use the names in the model's checkpoint."
    message = f"The model takes no weight named {first_of(names)}.{hint} {remedy}"
    return refusal("invalid", first, message.rstrip())


def missing_weights(location: str, names: list[str]) -> CompatError:
    message = f"{location} lacks the weight {first_of(names)}. {_REMEDY}"
    return refusal("invalid", "model_path", message)


def first_of(names: list[str]) -> str:
    return names[0] + (f" (and {len(names) - 1} more)" if len(names) > 1 else "")


def read(
    location: str, revision: str | None = None, cache: str | None = None, *, download: bool = True
) -> Checkpoint | None:
    """From a folder or a hub id. None if it has no weights that can be read from here."""
    if os.path.isdir(location):
        return _in_folder(Path(location))
    if not is_hub_name(location):
        return None
    try:
        import huggingface_hub as hub

        config = hub.try_to_load_from_cache(location, "config.json", cache, revision)
        if isinstance(config, str) and any(Path(config).parent.glob("*.safetensors")):
            return _in_folder(Path(config).parent)
        if not download:
            return _in_folder(Path(config).parent) if isinstance(config, str) else None
        files = hub.get_safetensors_metadata(location, revision=revision).files_metadata.values()
        config = hub.hf_hub_download(location, "config.json", revision=revision, cache_dir=cache)
    except CompatError:
        raise
    except Exception:  # the hub's client raises many kinds, and may not be installed
        return None
    tensors = (item for file in files for item in file.tensors.items())
    weights = {name: Weight.of(t.shape, _DTYPES.get(t.dtype, t.dtype)) for name, t in tensors}
    return _with_config(weights, Path(config))


def folder_of(location: str, cache: str | None = None) -> Path:
    """A hub id is downloaded."""
    if os.path.isdir(location):
        return Path(location)
    message = f"Cannot read {location}. Give a folder or a hub id."
    if not is_hub_name(location):
        raise refusal("invalid", "path", message)
    import huggingface_hub as hub

    try:
        patterns = ["*.json", *_FORMATS]
        return Path(hub.snapshot_download(location, cache_dir=cache, allow_patterns=patterns))
    except Exception as error:  # the hub's client raises many kinds
        raise refusal("invalid", "path", message) from error


def tensors_in(location: str, cache: str | None = None) -> dict[str, torch.Tensor]:
    """With their values. For an adapter or a draft."""
    import safetensors.torch
    import torch

    folder, tensors = folder_of(location, cache), {}
    if _in_folder(folder) is None:
        raise refusal("invalid", "path", f"{location} holds no weights. {_REMEDY}")
    for file in weight_files(folder):
        if file.suffix == ".safetensors":
            tensors.update(safetensors.torch.load_file(file))
        else:
            tensors.update(torch.load(file, map_location="cpu", weights_only=True))
    return tensors


def _in_folder(folder: Path) -> Checkpoint | None:
    weights: dict[str, Weight] = {}
    try:
        for file in weight_files(folder):
            weights.update(
                _in_safetensors(file) if file.suffix == ".safetensors" else _in_pickle(file)
            )
    except (PermissionError, ImportError):
        return None
    return _with_config(weights, folder / "config.json") if weights else None


def _with_config(weights: Weights, file: Path) -> Checkpoint:
    try:
        config = json.loads(file.read_bytes())
    except (OSError, ValueError):  # an update needs no config
        config = {}
    config = {**config, **(config.get("text_config") or {})}
    has_head = any(name.endswith(_HEAD) for name in weights)
    ties_head = bool(config.get("tie_word_embeddings")) or not has_head
    return Checkpoint(weights, ties_head, config.get("num_hidden_layers"), _rope_in(config))


def _rope_in(config: Mapping[str, Any]) -> dict[str, object]:
    """The same for the spellings of Transformers 4 and 5."""
    parameters = config.get("rope_scaling") or config.get("rope_parameters") or {}
    parameters = parameters.get("full_attention") or parameters
    base = parameters.get("rope_theta") or config.get("rope_theta")
    has_several = any(isinstance(value, dict) for value in parameters.values())
    if has_several or not (base or parameters):
        return {}
    return {**({"base": base} if base else {}), "factor": parameters.get("factor") or 1}


def weight_files(folder: Path) -> list[Path]:
    """The first format that the folder has, as in SGLang."""
    for pattern, index in _FORMATS.items():
        files = sorted(f for f in folder.glob(pattern) if not _NOT_WEIGHTS.fullmatch(f.name))
        if files:
            return _listed_in(folder / index) if index and (folder / index).exists() else files
    return []


def _listed_in(index: Path) -> list[Path]:
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise _damaged(index) from None
    for name in names:
        if not (index.parent / name).exists():
            message = f"{name} is in the index of {index.parent}, but is missing. {_REMEDY}"
            raise refusal("invalid", "model_path", message)
    return [index.parent / name for name in names]


def _in_safetensors(file: Path) -> Weights:
    try:
        header, data_size = safetensors_header(file)
        header.pop("__metadata__", None)
        end = max((entry["data_offsets"][1] for entry in header.values()), default=0)
        if end > data_size:
            raise _damaged(file)
        return {
            n: Weight.of(e["shape"], _DTYPES.get(e["dtype"], e["dtype"])) for n, e in header.items()
        }
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        raise _damaged(file) from None


def _in_pickle(file: Path) -> Weights:
    import torch

    try:
        tensors = torch.load(file, map_location="meta", weights_only=True)
        return weights_of(tensors.items())
    except PermissionError:
        raise
    except Exception:  # torch raises many kinds
        raise _damaged(file) from None


def _damaged(file: Path) -> CompatError:
    message = f"{file} is damaged or incomplete. {_REMEDY}"
    if not file.exists():
        message = f"{file} cannot be read, because it links to nothing. {_REMEDY}"
    elif file.stat().st_size < 1024 and file.read_bytes().startswith(b"version https://git-lfs"):
        message = f"{file} is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder."
    return refusal("invalid", "model_path", message)
