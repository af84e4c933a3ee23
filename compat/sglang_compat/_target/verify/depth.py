"""A view of a checkpoint that has only its first layers."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..._base.errors import refusal
from ..._runtime.inspection import replaced
from ..._runtime.symbols import sglang

_INDEX = "model.safetensors.index.json"
_DECODER_LAYER = re.compile(r"(?:(?:model|language_model|llm|backbone)\.)*layers\.(\d+)\.")


@contextmanager
def first_layers(path: str, depth: int, full_depth: int, revision: str | None) -> Iterator[str]:
    """Yields a folder of links, with a config of its own. The checkpoint is not touched."""
    source = _folder(path, depth, revision)
    rewritten = {"config.json": _read(source / "config.json")}
    _shorten(rewritten["config.json"], depth, full_depth)
    unneeded: set[str] = set()
    if (source / _INDEX).exists():
        index = _read(source / _INDEX)
        kept = _kept_files(index, depth)
        unneeded = set(index["weight_map"].values()) - set(kept.values())
        rewritten[_INDEX] = {**index, "weight_map": kept}
    with tempfile.TemporaryDirectory(prefix="sglang-compat-") as folder:
        for file in source.iterdir():
            if file.name in rewritten:
                Path(folder, file.name).write_text(json.dumps(rewritten[file.name]))
            elif file.name not in unneeded:
                Path(folder, file.name).symlink_to(file.absolute())
        with _sglang_skipping_layers_from(depth):
            yield folder


def _folder(path: str, depth: int, revision: str | None) -> Path:
    """From the hub, only the files that hold the first layers are downloaded."""
    if Path(path).is_dir():
        return Path(path)
    from huggingface_hub import snapshot_download

    small = ["*.json", "*.py", "*.txt", "*.model", "*.tiktoken"]
    folder = Path(snapshot_download(path, revision=revision, allow_patterns=small))
    has_index = (folder / _INDEX).exists()
    files = _kept_files(_read(folder / _INDEX), depth).values() if has_index else ["*.safetensors"]
    return Path(snapshot_download(path, revision=revision, allow_patterns=sorted(set(files))))


def _read(file: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        message = f"Cannot read {file}: {error}. Download or copy it again."
        raise refusal("invalid", "model_path", message) from error
    return content


def _is_kept(weight: str, depth: int) -> bool:
    layer = _DECODER_LAYER.match(weight)
    return layer is None or int(layer[1]) < depth


def _kept_files(index: dict[str, Any], depth: int) -> dict[str, str]:
    return {name: file for name, file in index["weight_map"].items() if _is_kept(name, depth)}


def _shorten(config: dict[str, Any], depth: int, full_depth: int) -> None:
    """Lists with one entry for each layer are cut too."""
    sections = [config] if config.get("num_hidden_layers") == full_depth else []
    if config.get("text_config"):
        sections.append(config["text_config"])
    for section in sections:
        section["num_hidden_layers"] = depth
        for name, value in section.items():
            if isinstance(value, list) and len(value) == full_depth and "token" not in name:
                section[name] = value[:depth]


@contextmanager
def _sglang_skipping_layers_from(depth: int) -> Iterator[None]:
    """A file can hold later layers too, and some of SGLang's models raise on those."""
    loader = sglang("model_loader.loader.DefaultModelLoader")
    all_weights = loader._get_all_weights

    def kept_weights(*args: object, **kwargs: object) -> Iterator[object]:
        return (item for item in all_weights(*args, **kwargs) if _is_kept(item[0], depth))

    with replaced(loader, "_get_all_weights", kept_weights):
        yield
