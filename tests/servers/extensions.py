"""Worker extensions, which the schedulers import."""

import contextlib
import sys

import safetensors.torch
import torch


class Extension:
    def __init__(self, worker):
        self.worker, self.calls = worker, 0

    def ranks(self):
        worker = self.worker
        return [worker.dp_rank, worker.pp_rank, worker.tp_rank, worker.tp_size, str(worker.device)]

    def echo(self, *args, **kwargs):
        self.calls += 1
        return {"args": args, "kwargs": kwargs, "calls": self.calls}

    def fail(self, rank, how="raise"):
        if rank != self._rank():
            return "fine"
        if how == "exit":
            sys.exit(3)
        if how == "tensor":
            return torch.ones(1)
        raise KeyError("my own error")

    def pull(self, path, *, fail_before=None, fail_after=None, only=None, model="target"):
        self.fail(fail_before)
        tensors = safetensors.torch.load_file(path)
        if only in (None, self._rank()):
            for part in range(2):
                self.worker.load_weights(list(tensors.items())[part::2], model=model)
        self.fail(fail_after)
        return len(tensors)

    def pull_and_hide_errors(self, path):
        with contextlib.suppress(ValueError):
            self.pull(path)

    def pull_through_the_model(self, path):
        """From one buffer, as a receiver of buckets yields them."""
        buffer = torch.empty(1 << 20)
        self.worker.model.load_weights(
            (name, buffer[: tensor.numel()].view(tensor.shape).copy_(tensor))
            for name, tensor in safetensors.torch.load_file(path).items()
        )

    def scale(self, name, factor):
        dict(self.worker.model.named_parameters())[name].data.mul_(factor)

    def _rank(self):
        worker = self.worker
        return worker.dp_rank + worker.pp_rank + worker.tp_rank


class Broken:
    def __init__(self, worker):
        raise RuntimeError("my constructor fails")
