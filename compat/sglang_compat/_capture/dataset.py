"""A folder of samples, for a torch `DataLoader`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._base.errors import refusal, warn
from .sample import Header, read_header, read_sample
from .spec import STATES

if TYPE_CHECKING:
    import torch

SUFFIX = ".safetensors"


class SampleDataset:
    """The samples in `folder` and below it, in the order of their names.

    An item holds `aux`, `last_hidden`, `input_ids`, `loss_mask` and any extra tensors, without a
    batch axis and not shifted. A sample that has no loss mask gets 1s. Opening reads only the
    headers, and refuses samples that differ in their checkpoint, layers or tensors.

    Attributes:
        paths, lengths: Each sample's file, and its number of tokens.
        metadata: The first sample's, such as `layers`.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        root = os.path.abspath(folder)
        self.paths = [os.path.join(root, name + SUFFIX) for name in sample_names(root)]
        if not self.paths:
            message = f"{folder} has no samples. Check the path, or run `sglang-compat capture`."
            raise refusal("invalid", "folder", message)
        self.metadata: dict[str, Any] = read_header(self.paths[0]).metadata
        self.lengths: list[int] = []
        models, has_digests = set(), True
        expected: dict[str, tuple[object, str]] = {}  # a value, and the first file that has it
        for path in self.paths:
            header = read_header(path)
            for what, value in _layout(header).items():
                usual, other = expected.setdefault(what, (value, path))
                if value != usual:
                    message = (
                        f"{path} has the {what} {value}, and {other} has {usual}. "
                        "Keep them in separate folders."
                    )
                    raise refusal("conflict", "folder", message)
            self.lengths.append(_length(header, path))
            models.add(header.metadata["model"])
            has_digests &= "weights" in header.metadata
        if len(models) > 1 and not has_digests:  # it may be one model in two places
            warn(f"{folder} has samples of {len(models)} models: {', '.join(sorted(models)[:3])}")

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        sample = read_sample(self.paths[index])
        import torch

        usual = _usual_names(sample.metadata)
        item = {usual.get(name, name): t.squeeze(0) for name, t in sample.tensors.items()}
        item.setdefault("loss_mask", torch.ones(self.lengths[index], dtype=torch.int64))
        return item

    @staticmethod
    def collate(items: Sequence[Mapping[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
        """One batch, padded on the right with zeros, and with an `attention_mask`."""
        import torch
        from torch.nn.utils.rnn import pad_sequence

        state = next(name for name in STATES if name in items[0])
        columns = {name: [item[name] for item in items] for name in items[0]}
        ones = [torch.ones(len(states), dtype=torch.int64) for states in columns[state]]
        return {
            name: pad_sequence(rows, batch_first=True) if rows[0].dim() else torch.stack(rows)
            for name, rows in {"attention_mask": ones, **columns}.items()
        }


def sample_names(folder: str) -> list[str]:
    """Each sample's path within `folder`, without the suffix. Hidden files are not samples."""
    try:
        with os.scandir(folder) as found:
            entries = [entry for entry in found if not entry.name.startswith(".")]
    except OSError as error:
        message = f"Cannot list the samples in {folder}: {error.strerror}. Check the path."
        raise refusal("invalid", "folder", message) from None
    names = []
    for entry in entries:
        if entry.is_dir() and entry.name != "lost+found":
            names += [f"{entry.name}/{name}" for name in sample_names(entry.path)]
        elif entry.name.endswith(SUFFIX):
            names.append(entry.name.removesuffix(SUFFIX))
    return sorted(names)


def _usual_names(metadata: Mapping[str, Any]) -> dict[str, str]:
    """A client may have stored the states under names of its own."""
    return {stored: usual for usual, stored in metadata["features"].items()}


def _layout(header: Header) -> dict[str, object]:
    """What all samples of one batch must share."""
    usual = _usual_names(header.metadata)
    states = {usual[name]: name for name in header.shapes if usual.get(name) in STATES}
    layout = {
        "method": header.metadata["method"],
        "layers": header.metadata["layers"],
        "tensors": sorted({usual.get(name, name) for name in header.shapes} | {"loss_mask"}),
        "states": {k: (header.dtypes[name], header.shapes[name][-1]) for k, name in states.items()},
    }
    if "weights" in header.metadata:  # updates of a running server are on purpose
        layout["weights"] = header.metadata["weights"].partition("+")[0]
    return layout


def _length(header: Header, path: str) -> int:
    for state in STATES:
        if name := header.metadata["features"].get(state):
            return header.shapes[name][1]
    raise refusal("invalid", "folder", f"{path} holds no hidden states. Move it elsewhere.")
