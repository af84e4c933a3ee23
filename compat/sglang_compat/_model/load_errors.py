"""The errors of a model that cannot be loaded, with their cause and remedy."""

from __future__ import annotations

import glob
import json
import traceback
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from .._base.errors import CompatError, Problem, error_for, refusal
from .._releases.capture_hooks import needed_release

_FILES_NAMED = 5
_SPLITS = ("ep_size", "attn_dp_size", "dp_size")  # each model needs code of its own for these
_LFS_POINTER = b"version https://git-lfs"
_AGAIN = "Download or copy it again."


@contextmanager
def explained(path: str, options: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        if better := _explanation(error, path, options):
            raise better from error
        raise


def _explanation(error: Exception, path: str, options: Mapping[str, Any]) -> CompatError | None:
    if raised_in(error, module="torch.distributed."):  # another rank has the cause
        return None
    if too_old := _needs_newer_release(path, options.get("revision")):
        return too_old
    # A file that SGLang skips shows only as missing weights.
    if raised_in(error, function="load_model") or raised_in(error, function="observe"):
        folder = local_folder(path, options.get("revision"))
        damaged = damaged_files(folder) if folder else []
        if damaged:
            named = damaged[:_FILES_NAMED]
            return error_for(Problem("invalid", ("model_path",), text) for text in named)
    if isinstance(error, ValueError) and raised_in(error, function="_derive_context_length"):
        message = (
            f"context_length={options.get('context_length')} is more than this model takes. "
            "Remove it, or extend the model's rope scaling with json_model_override_args."
        )
        return refusal("invalid", "context_length", message)
    if _means_missing_model(error):
        if glob.has_magic(path):
            message = f"SGLang reads {path} as a pattern. Give a path without [, * and ?."
            return refusal("invalid", "model_path", message)
        message = f"Cannot load {path}. Check the path or hub name, and its files: {error}"
        return refusal("invalid", "model_path", message)
    if isinstance(error, (CompatError, OSError)):
        return None
    if isinstance(error, AttributeError) and hasattr(error.obj, "model_type") and error.name:
        message = (
            f"SGLang needs the key {error.name} in the config of {path}, and it is missing. "
            "Copy it from the published model's config.json."
        )
        return refusal("invalid", "model_path", message)
    return _failure_of_sglang(error, path, options)


def _failure_of_sglang(
    error: Exception, path: str, options: Mapping[str, Any]
) -> CompatError | None:
    if raised_in(error, function="get_config"):
        step, remedy = "read its config", "If it has code of its own, give trust_remote_code=True"
    elif raised_in(error, function="get_model_architecture"):
        step, remedy = "find its architecture", "Try a newer release"
    elif raised_in(error, function="observe"):
        step, remedy = "run it", "Try another attention_backend, other options or another release"
    elif raised_in(error, module="sglang."):
        step, remedy = "build it", "Check its config and the options, or try another release"
    else:
        return None
    # Not "unsupported": the cause can also be a wrong option.
    message = f"Cannot load {path}. SGLang failed to {step}, with {summary(error)} {remedy}."
    for name in _SPLITS:
        if (options.get(name) or 1) > 1:
            message += f" SGLang may not support {name}={options[name]} for this model."
    return refusal("invalid", "model_path", message)


def _needs_newer_release(path: str, revision: str | None) -> CompatError | None:
    """An old release may fail in any way on a model that it does not know."""
    folder = local_folder(path, revision)
    try:
        config = json.loads(Path(folder or path, "config.json").read_bytes())
        architecture = config["architectures"][0]
        first = needed_release(architecture)
    except (OSError, ValueError, LookupError, TypeError):
        return None
    if first is None:
        return None
    problem = "this SGLang has no hook that captures its hidden states"
    return refused(architecture, problem, f"Use {first} or later")


def _means_missing_model(error: BaseException) -> bool:
    """Transformers and the hub raise OSError without an errno; the system's own has one."""
    if isinstance(error, OSError):
        return error.errno is None or isinstance(error, FileNotFoundError)
    return isinstance(error, RuntimeError) and "Cannot find any model weights" in str(error)


def refused(name: str, problem: str, remedy: str = "Use another model or release") -> CompatError:
    return refusal("unsupported", "model_path", f"Cannot capture from {name}: {problem}. {remedy}.")


def summary(error: BaseException) -> str:
    """The error as one sentence of valid UTF-8, for a log or a store."""
    text = " ".join(str(error).split())[:1000].rstrip(".")
    sentence = f"{type(error).__name__}: {text}." if text else f"{type(error).__name__}."
    return sentence.encode(errors="backslashreplace").decode()


def raised_in(error: BaseException, *, module: str = "", function: str | None = None) -> bool:
    """Whether the traceback of `error`, or of the error before it, has such a frame."""
    for link in (error, error.__context__):
        for frame, _ in traceback.walk_tb(link.__traceback__ if link else None):
            in_module = frame.f_globals.get("__name__", "").startswith(module)
            if in_module and function in (None, frame.f_code.co_name):
                return True
    return False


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
