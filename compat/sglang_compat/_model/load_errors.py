"""The errors of a model that cannot be loaded, with their cause and remedy."""

from __future__ import annotations

import glob
import json
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from .._base.errors import CompatError, refusal
from .._client.updates import checkpoints
from .._releases.capture_hooks import needed_release

_SPLITS = ("ep_size", "attn_dp_size", "dp_size")  # each model needs code of its own for these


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
    folder = local_folder(path, options.get("revision"))
    if too_old := folder and _needs_newer_release(folder):
        return too_old
    # A file that SGLang skips shows only as missing weights.
    if folder and any(raised_in(error, function=step) for step in ("load_model", "observe")):
        try:
            checkpoints.read(str(folder))
        except CompatError as damaged_file:
            return damaged_file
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


def _needs_newer_release(folder: Path) -> CompatError | None:
    """An old release may fail in any way on a model that it does not know."""
    try:
        config = json.loads((folder / "config.json").read_bytes())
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
