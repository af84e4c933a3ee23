"""The target's states for the answers, as a trainer gets them."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from transformers import PretrainedConfig

from .._base.errors import refusal
from .._model.layers import Method
from .._model.load_errors import summary
from .._target.target import load_target
from .._target.verify import reference
from .._target.verify.output import step
from .progress import counted
from .reference.weights import EMBEDDING, HEAD

# These say what the model computes, or let it run on this machine. The rest is about serving.
_MODEL_OPTIONS = (
    "attention_backend",
    "context_length",
    "device",
    "download_dir",
    "dtype",
    "ep_size",
    "json_model_override_args",
    "kv_cache_dtype",
    "load_format",
    "max_total_tokens",
    "model_impl",
    "model_loader_extra_config",
    "moe_runner_backend",
    "page_size",
    "prefill_attention_backend",
    "quantization",
    "revision",
    "trust_remote_code",
)


class Job(NamedTuple):
    options: dict[str, Any]  # the server's
    passthrough: list[str]
    method: Method
    layers: list[int]
    rows: list[list[int]]
    shared: tuple[str, ...]  # the names of the weights that the draft takes from the target


class Captured(NamedTuple):
    """In host memory, so that the device is free for the reference."""

    states: list[dict[int, torch.Tensor]]  # for each row, [tokens, hidden] by layer
    shared: dict[str, torch.Tensor]


def device_of(options: Mapping[str, Any], rank: int = 0) -> torch.device:
    """The one that SGLang's server takes for this rank."""
    has_one = torch.accelerator.is_available()
    kind = options.get("device") or (
        torch.accelerator.current_accelerator().type if has_one else "cpu"
    )
    if kind == "cpu":
        return torch.device(kind)
    return torch.device(kind, options.get("base_gpu_id", 0) + rank * options.get("gpu_id_step", 1))


def capture(job: Job, config: PretrainedConfig, notes: list[str]) -> Captured:
    ranks = job.options.get("tp_size", 1) * job.options.get("pp_size", 1)
    try:
        return _from_target(job, None) if ranks == 1 else _from_ranks(job, ranks)
    except Exception as error:  # the server ran this model, so the release is too old or too new
        why = summary(error)
    notes.append(f"The target's states are from Transformers, since load_target failed. {why}")
    return _from_transformers(job, config, why)


def _from_target(job: Job, group: dist.ProcessGroup | None) -> Captured:
    """Only the first rank keeps what it gets."""
    rank = 0 if group is None else group.rank()
    names = (*_MODEL_OPTIONS, *job.passthrough)
    options = {name: value for name, value in job.options.items() if name in names}
    options["device"] = device_of(job.options, rank)
    with step("Loading the target", shown=rank == 0):
        target = load_target(
            job.options["model_path"],
            method=job.method,
            layers=job.layers,
            tp_group=group,
            passthrough=job.passthrough,
            **options,
        )
    captured = Captured([], {})
    with target, step("Capturing", shown=rank == 0):
        for row in counted(job.rows, len(job.rows), shown=rank == 0):
            states = target.capture(torch.tensor([row])).aux[0]
            if rank == 0:
                by_layer = states.cpu().chunk(len(job.layers), dim=1)
                captured.states.append(dict(zip(job.layers, by_layer, strict=True)))
        for name in job.shared:
            weight = target.head_weight() if name == HEAD else target.embedding_weight()
            if rank == 0:
                captured.shared[name] = weight.cpu()
    return captured


def _from_ranks(job: Job, ranks: int) -> Captured:
    with tempfile.TemporaryDirectory(prefix="sglang-compat-") as folder:
        torch.multiprocessing.spawn(_run_rank, (job, ranks, Path(folder)), nprocs=ranks)
        return Captured(*torch.load(Path(folder, "captured")))


def _run_rank(rank: int, job: Job, ranks: int, folder: Path) -> None:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # all ranks are on this machine
    device = device_of(job.options, rank)
    if device.type != "cpu":
        torch.accelerator.set_device_index(device.index)
    store = dist.FileStore(str(folder / "store"), ranks)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    captured = _from_target(job, dist.group.WORLD)
    if rank == 0:
        torch.save(tuple(captured), folder / "captured")
    dist.destroy_process_group()


def _from_transformers(job: Job, config: PretrainedConfig, why: str) -> Captured:
    options = job.options
    dtype = getattr(torch, options.get("dtype") or "auto", "auto")
    with step("Loading the target in Transformers"):
        try:
            hub = reference.hub_options(options)
            model = reference.load_model(
                options["model_path"], config, dtype, device_of(options), hub
            )
        except Exception as error:
            message = (
                f"The target's states could not be captured. load_target failed with {why} "
                f"Transformers failed with {summary(error.__cause__ or error)} Try another release."
            )
            raise refusal("invalid", "--target", message) from error
    states = []
    with step("Capturing"):
        for row in counted(job.rows, len(job.rows)):
            outputs = reference.all_states(model, row).layers
            states.append({layer: outputs[layer].cpu() for layer in job.layers})
    modules = {EMBEDDING: model.get_input_embeddings(), HEAD: model.get_output_embeddings()}
    return Captured(states, {name: modules[name].weight.cpu() for name in job.shared})
