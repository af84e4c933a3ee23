"""Names the damaged files of a checkpoint, after loading it has failed."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path

_LFS_POINTER = b"version https://git-lfs"
_AGAIN = "Download or copy it again."


def local_folder(model_path: str, revision: str | None) -> Path | None:
    """The folder itself, or what the hub's cache holds of the model."""
    if Path(model_path).is_dir():
        return Path(model_path)
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(model_path, "config.json", revision=revision)
    except ValueError:  # not a name on the hub
        return None
    return Path(config).parent if isinstance(config, str) else None


def damaged_files(folder: Path) -> list[str]:
    """A sentence and a remedy for each. SGLang takes safetensors where both formats exist."""
    for suffix in (".safetensors", ".bin"):
        files = sorted(folder.glob(f"*{suffix}"))
        indexes = sorted(folder.glob(f"*{suffix}.index.json"))
        problems = [problem for index in indexes for problem in _index_problems(index)]
        if files:
            return problems + [problem for file in files if (problem := _file_problem(file))]
        if problems:
            return problems
    return []


def _index_problems(index: Path) -> Iterator[str]:
    try:
        listed = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        yield f"{index} is not a valid index of weights. {_AGAIN}"
        return
    for file in (index.parent / str(name) for name in listed):
        if not file.exists() and not file.is_symlink():
            yield f"{file} is missing, and {index.name} lists it. {_AGAIN}"


def _file_problem(file: Path) -> str | None:
    import safetensors

    try:
        with file.open("rb") as stream:
            start = stream.read(len(_LFS_POINTER))
    except OSError as error:
        return f"{file} cannot be read ({error.strerror}). {_AGAIN}"
    if start == _LFS_POINTER:
        return f"{file} is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder."
    truncated = f"{file} is truncated or damaged ({file.stat().st_size} bytes). {_AGAIN}"
    if file.suffix == ".bin":
        is_pickle = start.startswith(b"\x80")  # torch's oldest format, which has no table to check
        return None if is_pickle or zipfile.is_zipfile(file) else truncated
    try:
        with safetensors.safe_open(file, "pt"):
            return None
    except safetensors.SafetensorError:
        return truncated
