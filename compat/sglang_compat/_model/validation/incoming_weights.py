"""Looks at each weight on its way from the checkpoint into the model."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch.nn import Module

from ..._base.errors import CompatError, refusal
from ..load_errors import summary
from ..parallel import tensor_parallel

Weights = Iterable[tuple[str, torch.Tensor]]
_RUNS, _RUN_LENGTH = 16, 256  # of each weight. Reading all would slow every start
_HEAD_AND_EMBEDDING = ("lm_head.weight", "model.embed_tokens.weight")
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class IncomingWeights:
    def __init__(self, is_quantised: bool) -> None:
        self._is_quantised = is_quantised
        self.fingerprints: dict[str, int] = {}
        self.reads_every_value = False
        self._first_rows: dict[str, torch.Tensor] = {}

    @contextmanager
    def checked(self, model: Module, weights: Weights) -> Iterator[Weights]:
        """Yields the weights. An error in SGLang's loader gets the name of the weight."""
        modules = dict(model.named_modules())
        current: str | None = None  # the weight that SGLang is loading

        def each() -> Weights:
            nonlocal current
            for item in weights:
                name, weight = item[:2]
                if torch.is_tensor(weight) and not weight.is_meta:
                    current = f"{name} of the shape {list(weight.shape)}"
                    self._check_no_duplicate(name, weight)
                    if problem := self._mismatch(modules, name, weight):
                        raise _cannot_load(current, problem)
                    if name in _HEAD_AND_EMBEDDING and weight.element_size() > 1:
                        self._first_rows[name] = weight[:_RUNS].to("cpu", torch.float32, copy=True)
                yield item
                current = None

        try:
            yield each() if isinstance(weights, Iterator) else weights
        except (AssertionError, KeyError, IndexError, RuntimeError, ValueError) as error:
            if current is None or isinstance(error, (CompatError, torch.OutOfMemoryError)):
                raise
            raise _cannot_load(current, summary(error)) from error

    def refuse_head_of_its_own(self) -> None:
        """For a model that scores with its embedding. Transformers 5 would use such a head."""
        head, embedding = (self._first_rows.get(name) for name in _HEAD_AND_EMBEDDING)
        if head is None or embedding is None:
            return
        # A copy may have been saved in another dtype.
        if head.shape != embedding.shape or not torch.allclose(head, embedding, 0.01, 1e-6):
            message = (
                "The config says tie_word_embeddings, so SGLang would ignore the checkpoint's "
                "lm_head, which differs from the embedding. To use the head, set that key to false "
                "in config.json. To use the embedding, delete lm_head.weight from the checkpoint."
            )
            raise refusal("conflict", "model_path", message)

    def _check_no_duplicate(self, name: str, weight: torch.Tensor) -> None:
        """Without an index, SGLang loads every file of the folder, and the last one wins."""
        values = as_integers(weight).reshape(-1)
        if not self.reads_every_value:
            values = values.unfold(0, min(len(values), _RUN_LENGTH), max(1, len(values) // _RUNS))
        fingerprint = zlib.crc32(values.cpu().contiguous().numpy())
        if self.fingerprints.setdefault(name, fingerprint) != fingerprint:
            message = (
                f"The checkpoint has the weight {name} twice, with different values. "
                "Move the files that do not belong to it out of the model's folder."
            )
            raise refusal("invalid", "model_path", message)

    def _mismatch(self, modules: dict[str, Module], name: str, weight: torch.Tensor) -> str | None:
        """SGLang cuts its share out of a matrix, and converts it, whatever the size and dtype."""
        if self._is_quantised or not name.endswith("_proj.weight") or weight.dim() != 2:
            return None
        if weight.element_size() == 1:
            return f"It is {weight.dtype}, and the config has no quantization_config."
        owner = name.removesuffix(".weight")
        fused: Module = modules.get(owner.removesuffix("k_proj") + "qkv_proj")
        if hasattr(fused, "total_num_kv_heads"):
            rows = fused.total_num_kv_heads * fused.head_size
            is_sharded = tensor_parallel().world_size > 1
            may_be_padded = is_sharded and len(weight) < rows
            return None if len(weight) == rows or may_be_padded else f"{rows} rows are expected."
        columns = getattr(modules.get(owner), "input_size", None)
        is_too_wide = isinstance(columns, int) and weight.shape[1] > columns
        return f"{columns} columns are expected." if is_too_wide else None


def digest_of(ranks: Iterable[dict[str, int]]) -> str:
    """Of a checkpoint, from each rank's fingerprints: a rank may read only its share."""
    weights = sorted({item for fingerprints in ranks for item in fingerprints.items()})
    return hashlib.sha256(repr(weights).encode()).hexdigest()[:12]


def _cannot_load(weight: str, problem: str) -> CompatError:
    message = (
        f"SGLang cannot load the weight {weight}. {problem} "
        "Check that config.json belongs to these weights. If it does, this SGLang may not read "
        "the layout that they were saved in: convert them to the names and shapes of the "
        "published checkpoint, or try another release."
    )
    return refusal("invalid", "model_path", message)


def as_integers(tensor: torch.Tensor) -> torch.Tensor:
    """The same memory. Torch has few operators for the narrow float formats."""
    return tensor.data.view(_INTEGERS[tensor.element_size()])
