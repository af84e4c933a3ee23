"""Finds the parameters that a checkpoint did not fill. SGLang leaves those as they were made."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import torch
from torch.nn import Module

from ..._base.errors import warn_once
from ..._runtime.inspection import replaced
from ..families.repairs import fill_tied_head, stand_in_for_head
from ..families.structure import attention_layers
from .incoming_weights import IncomingWeights, Weights, as_integers

if TYPE_CHECKING:
    from transformers import PretrainedConfig

# One row a token, so a short pass does not show whether they are used.
_BY_TOKEN = ("lm_head.weight", "embed_tokens.weight")
_HALF_OF_AN_EDGE = 0.15  # the least share of the marks that half of a matrix has
_PROPER_WEIGHT = re.compile(r"(\w+_)?q?weight(_packed)?|bias")
# Checkpoints may leave these out, and loaders compare what they load with what is there.
_ACTIVATION_SCALE = re.compile(r"\w*input_\w*scale\w*|([qkv]|prob)_scale")
_PER_AXIS = 128  # finer than the smallest part of a fused weight, which is one head of keys
_ALL_BITS = -1  # NaN in every float format, so a mark that stays shows in the states
_ARBITRARY = -0x5A3C69D24B871E2D
_IN_A_LAYER = re.compile(r"\blayers\.\d+\.(.+)\.(\w+)$")


class WeightWatch:
    """A checkpoint may lack what the model never uses, so a pass decides what is missing."""

    def __init__(self, config: PretrainedConfig, tied: bool, is_quantised: bool) -> None:
        self.incoming = IncomingWeights(is_quantised)
        self._config, self._tied = config, tied
        self._marks: dict[str, Marks] = {}
        self._is_marked = False
        self._used: set[str] = set()
        self._attention_got_nan = False

    @contextmanager
    def loading(self, model_class: type[Module]) -> Iterator[None]:
        """Build the model inside this."""
        load_weights = model_class.load_weights

        @functools.wraps(load_weights)
        def load(model: Module, weights: Weights, *args: object, **kwargs: object) -> object:
            self._place_marks(model)  # some loaders deliver the weights in several calls
            with self.incoming.checked(model, weights) as checked:
                if isinstance(checked, Iterator):
                    checked = self._with_head_loaded(model, checked)
                result = load_weights(model, checked, *args, **kwargs)
            self._read_marks(model)
            return result

        with replaced(model_class, "load_weights", load):
            yield

    @contextmanager
    def observing(self, model: Module) -> Iterator[None]:
        """Run a pass inside this."""
        modules = dict(model.named_modules())
        with ExitStack() as stack:
            for name in self._unfilled:
                if (owner := modules.get(name.rpartition(".")[0])) is not None:
                    hook = functools.partial(self._note_use, name)
                    stack.enter_context(owner.register_forward_pre_hook(hook))
            if self._unfilled:
                for attention in attention_layers(model):
                    stack.enter_context(attention.register_forward_pre_hook(self._note_nan))
            yield

    def missing(self, has_nan: bool) -> list[str]:
        """The unfilled parameters that the model uses. If NaN is the only sign, all of them."""
        used = [name for name in self._unfilled if name in self._used or name.endswith(_BY_TOKEN)]
        if not used and (has_nan or self._attention_got_nan):
            return self._unfilled
        return used

    @property
    def _unfilled(self) -> list[str]:
        return [name for name, marks in self._marks.items() if marks.unwritten.any()]

    def _note_use(self, name: str, *_: object) -> None:
        """A part of a plain matrix may be computed and then dropped. If not, its NaN shows."""
        marks = self._marks[name]
        shows_as_nan = marks.is_nan and marks.unwritten.dim() == 1 and not marks.unwritten.all()
        if not shows_as_nan:
            self._used.add(name)

    def _note_nan(self, _attention: object, args: tuple[torch.Tensor, ...]) -> None:
        """For a short sequence, torch's CPU attention turns NaN queries or keys into zeros."""
        if any(torch.is_tensor(given) and given.isnan().any() for given in args[:2]):
            self._attention_got_nan = True

    def _with_head_loaded(self, model: Module, weights: Weights) -> Weights:
        for item in weights:
            yield item
            if item[0] != "lm_head.weight":
                continue
            name = stand_in_for_head(model, self._tied)
            if name in self._marks:
                parameter, marks, head = model.get_parameter(name), self._marks[name], item[1]
                marks.read(parameter)
                is_plain = min(head.element_size(), parameter.element_size()) > 1
                if marks.unwritten.all() and is_plain and head.shape[1:] == parameter.shape[1:]:
                    parameter.weight_loader(parameter, head)

    def _place_marks(self, model: Module) -> None:
        parameters = dict(model.named_parameters())
        if not self._is_marked:
            self._is_marked = True
            self._marks = {n: Marks(p) for n, p in parameters.items() if _can_be_marked(n, p)}
        for name, marks in self._marks.items():
            marks.place(parameters[name])

    def _read_marks(self, model: Module) -> None:
        parameters = dict(model.named_parameters())
        for name, marks in self._marks.items():
            marks.read(parameters.get(name))
        unfilled = self._unfilled
        if self._tied:
            if head := fill_tied_head(model, unfilled):
                self._marks[head].unwritten.fill_(False)
            if head or not any(name.endswith("lm_head.weight") for name in parameters):
                self.incoming.refuse_head_of_its_own()
        siblings = defaultdict(list)  # one parameter, in each of the layers that have it
        for name, marks in self._marks.items():
            method = getattr(_owner(model, name), "quant_method", None) if unfilled else None
            in_any_layer = re.sub(r"\.\d+\.", ".", name)
            siblings[in_any_layer, marks.unwritten.shape, type(method)].append(name)
        for names in siblings.values():
            if set(names) <= set(unfilled):
                self._accept_if_optional(
                    model, {name: parameters[name] for name in names}, unfilled
                )
        self._marks = {name: self._marks[name] for name in self._unfilled}

    def _accept_if_optional(
        self, model: Module, siblings: dict[str, torch.Tensor], unfilled: list[str]
    ) -> None:
        """What no layer and no expert loaded may be padding, or may not belong in a checkpoint."""
        masks = torch.stack([self._marks[name].unwritten.cpu() for name in siblings])
        nowhere = masks.flatten(0, -2).all(0)
        name, parameter = next(iter(siblings.items()))
        is_padding = parameter.dim() > 2 and not nowhere.all()
        if is_padding and nowhere.float().mean() > _HALF_OF_AN_EDGE:
            # Padding shows in all of the experts' matrices. A missing gate or up shows in one.
            is_padding = all(stack in unfilled for stack in _stacks_beside(model, name))
        if (
            is_padding
            or _is_made_by_quantisation(model, name)
            or (nowhere.all() and _is_constant_of_sglang(self._config, name, parameter))
        ):
            for name, parameter in siblings.items():
                self._marks[name].remove(parameter, nowhere.to(parameter.device))


def _can_be_marked(name: str, parameter: torch.Tensor) -> bool:
    if torch.nn.parameter.is_lazy(parameter) or parameter.is_meta or not parameter.numel():
        return False
    if parameter.dtype == torch.bool or parameter.is_complex():
        return False
    return not _ACTIVATION_SCALE.fullmatch(name.rpartition(".")[2])


def _owner(model: Module, name: str) -> Module:
    try:
        return model.get_submodule(name.rpartition(".")[0])
    except AttributeError:  # loading replaced it
        return None


def _stacks_beside(model: Module, name: str) -> list[str]:
    own = _owner(model, name).named_parameters(name.rpartition(".")[0], recurse=False)
    return [n for n, p in own if p.dim() > 2 and _PROPER_WEIGHT.fullmatch(n.rpartition(".")[2])]


def _is_made_by_quantisation(model: Module, name: str) -> bool:
    """Scales and indices, which SGLang computes itself if it quantises while it loads."""
    method = getattr(_owner(model, name), "quant_method", None)
    is_quantised = method is not None and not type(method).__name__.startswith("Unquantized")
    return is_quantised and not _PROPER_WEIGHT.fullmatch(name.rpartition(".")[2])


class Marks:
    """A few hundred elements of each matrix: the whole of a large model costs too much."""

    def __init__(self, parameter: torch.Tensor) -> None:
        self._layout = (parameter.shape, parameter.dtype)
        self.is_nan = parameter.is_floating_point() and "fnuz" not in str(parameter.dtype)
        self._originals = [place.clone() for place in self._places(parameter)]
        self.unwritten = torch.ones_like(torch.cat(self._originals, -1), dtype=torch.bool)

    def place(self, parameter: torch.Tensor) -> None:
        """Marks the parts that are still unwritten."""
        for place, unwritten in self._with_places(parameter, self.unwritten):
            place.masked_fill_(unwritten, self._value(place))

    def read(self, parameter: torch.Tensor | None) -> None:
        """`parameter` is None if loading removed it."""
        if parameter is None or (parameter.shape, parameter.dtype) != self._layout:
            self.unwritten.fill_(False)
            return
        places = torch.cat(self._places(parameter), -1)
        self.unwritten &= places == self._value(places)
        if not self.is_nan and places.element_size() < 4:
            self.unwritten &= self.unwritten.all()  # so short a mark also occurs in real data

    def remove(self, parameter: torch.Tensor, where: torch.Tensor) -> None:
        """Puts back the values that were there, and counts those parts as written."""
        where = where & self.unwritten
        pairs = self._with_places(parameter, where)
        for (place, chosen), original in zip(pairs, self._originals, strict=True):
            place.copy_(torch.where(chosen, original, place))
        self.unwritten &= ~where

    def _value(self, place: torch.Tensor) -> int:
        bits: int = 8 * place.element_size()
        return _ALL_BITS if self.is_nan else _ARBITRARY >> (64 - bits)

    def _with_places(
        self, parameter: torch.Tensor, mask: torch.Tensor
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        places = self._places(parameter)
        return zip(places, mask.split([place.shape[-1] for place in places], -1), strict=True)

    def _places(self, parameter: torch.Tensor) -> list[torch.Tensor]:
        """Views of a matrix's first column and, where parts may lie side by side, its first row.

        A stack of experts keeps its leading axes.
        """
        bits = torch.atleast_1d(as_integers(parameter))
        if not self.is_nan and bits.element_size() == 1:
            bits = _widened(bits)
        if bits.dim() == 1:
            edges = [bits]
        elif bits.dim() == 2 and self.is_nan:
            edges = [bits[:, 0]]
        else:
            edges = [bits[..., 0], bits[..., 0, :]]
        return [edge[..., :: max(1, edge.shape[-1] // _PER_AXIS)] for edge in edges]


def _widened(bits: torch.Tensor) -> torch.Tensor:
    fits = bits.is_contiguous() and bits.shape[-1] % 8 == 0 and bits.storage_offset() % 8 == 0
    return bits.view(torch.int64) if fits else bits


def _is_constant_of_sglang(config: PretrainedConfig, name: str, parameter: torch.Tensor) -> bool:
    """For a parameter that no layer loaded, such as the ones in Llama 4's QK norm.

    It is a constant if the same module has no such parameter in Transformers.
    """
    place = _IN_A_LAYER.search(name)
    if place is None or parameter.dim() > 1 or "norm" not in place[1]:
        return False
    module_name, attribute = place.groups()
    reference = _without_weights(config)
    if reference is None:
        warn_once(
            f"The checkpoint has no {module_name}.{attribute} in any layer, so it keeps its "
            "initial value. This could not be checked, because Transformers cannot build the model."
        )
        return True
    same_modules = [m for n, m in reference.named_modules() if n.endswith(f".{module_name}")]
    return not any(
        attribute in dict(module.named_parameters(recurse=False)) for module in same_modules
    )


def _without_weights(config: PretrainedConfig) -> Module | None:
    import transformers

    try:
        # SGLang has config classes of its own, which Transformers' models do not take.
        own = transformers.AutoConfig.from_pretrained(config.name_or_path, trust_remote_code=False)
        with torch.device("meta"):
            return getattr(transformers, config.architectures[0])(own)
    except (AttributeError, ImportError, OSError, TypeError, ValueError):
        return None
