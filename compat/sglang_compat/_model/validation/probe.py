"""Short passes at load, which find a model that captures wrongly before it is trained against."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from typing import NamedTuple

import torch

from ..._base.errors import CompatError
from ..adapters.prefill import Prefill
from ..families.structure import final_norms, modules_named
from ..inputs import Limits, text_tokens
from ..load_errors import refused
from ..parallel import Gather
from ..protocols import ModelConfig
from .missing_weights import WeightWatch

_PIECE = 4  # tokens in the shared prefix, in each ending and in each neighbour
_SAME_TENSOR = 0.02  # relative: two roundings of bfloat16 stay well below it


class Observed(NamedTuple):
    """Float32 and on the CPU, with one row a token."""

    states: torch.Tensor  # [tokens, captured layers and the last hidden state, hidden]
    seen: list[list[torch.Tensor]]  # for each of those, the tensors that the model itself used next


class Probe:
    """Two passes of the same size hold one prefix, with another ending and another neighbour.

    The prefix must get the same states in both. Only if it does not are more passes run, to tell
    why.
    """

    def __init__(
        self, prefill: Prefill, limits: Limits, layers: Sequence[int], gather: Gather
    ) -> None:
        self._prefill, self._layers, self._gather = prefill, sorted(layers), gather
        self._name = type(prefill.runner.model).__name__
        self._tolerance = _tolerance(prefill.runner.model_config)
        length = min(2 * _PIECE, limits.context, limits.tokens)
        prefix_length, ending_length = (length + 1) // 2, length // 2
        ids = iter(text_tokens(limits, 3 * prefix_length + 2 * ending_length))

        def take(count: int) -> list[int]:
            return list(islice(ids, count))

        self._prefix = take(prefix_length)
        self.text = self._prefix + take(ending_length)
        self._other_text = self._prefix + take(ending_length)
        has_room = limits.sequences > 1 and limits.tokens >= 2 * max(length, limits.page)
        self._before = [take(prefix_length)] if has_room else []
        self._after = [take(prefix_length)] if has_room else []
        self._start = sum(map(len, self._before))

    def observe(self, weights: WeightWatch) -> Observed:
        """The first pass. It also finds missing weights, and states of the wrong width."""
        with weights.observing(self._prefill.runner.model):
            observed = self._pass_with_hooks([*self._before, self.text])
        has_nan = not observed.states.isfinite().all()
        if missing := weights.missing(has_nan):
            problem = f"SGLang found no values for {len(missing)} weight(s), such as {missing[0]}"
            remedy = "Check that the checkpoint is complete and matches its config"
            raise refused(self._name, problem, remedy)
        # Before the next error: a rank with a missing weight gives every rank NaN states.
        on_ranks = self._gather(observed.states)
        if not all(states.isfinite().all() for states in on_ranks):
            remedy = "Check the checkpoint, or give a wider dtype"
            raise refused(self._name, "its states are NaN or infinite", remedy)
        self._check_ranks_agree(on_ranks)
        return observed

    def wrong_state(self, observed: Observed) -> CompatError | None:
        """A state is not checked where a fused kernel hides what the model does with it."""
        for index, seen in enumerate(observed.seen):
            errors = [
                relative_errors(observed.states[:, index], expected).max() for expected in seen
            ]
            if errors and min(errors) > _SAME_TENSOR:
                if index == len(self._layers):
                    return refused(self._name, "its head does not get the final norm's output")
                layer = self._layers[index]
                problem = f"what this SGLang captures for layer {layer} is not its output"
                return refused(self._name, problem)
        return None

    def check_independence(self, observed: Observed) -> None:
        first = observed.states[self._start : self._start + len(self._prefix)]
        second = self._prefix_states([self._other_text, *self._after])
        self._check_ranks_agree(self._gather(second))
        if self._differ(first, second):
            raise refused(self._name, *self._diagnose(first))

    def check_attention_groups(self, observed: Observed) -> None:
        """So far all groups ran the same tokens, so one could have got another's rows unnoticed."""
        split, expected = self._prefill.split, observed.states[self._start :]
        if split.attention_groups == 1:
            return
        is_wrong = False
        for turn in range(2):
            if split.attention_group % 2 == turn:
                is_wrong = self._differ(self._states([self.text]), expected)
            else:
                self._prefill.run([self._other_text[-1:]])
        if any(self._gather(is_wrong)):
            problem = "a sequence's states depend on what the other attention groups run"
            raise refused(self._name, problem, "Turn DP attention off, or try another release")

    def _diagnose(self, beside_a_neighbour: torch.Tensor) -> tuple[str, str]:
        """Why the prefix got different states, and the remedy."""
        another_backend = "Try another attention_backend or release"
        with self._prefill.without_graphs():
            texts = (self.text, self._other_text, self.text)
            alone, other_ending, again = (self._prefix_states([text]) for text in texts)
        if self._differ(alone, again):
            return "it carries state from one pass to the next", another_backend
        if self._differ(alone, other_ending):
            return "a later token changes the states of earlier ones", another_backend
        if self._prefill.has_graphs and not self._differ(alone, beside_a_neighbour):
            return "its prefill graphs change its states", "Turn them off"
        problem = "a sequence's states depend on the other sequences in its batch"
        return problem, f"{another_backend}, or give max_running_requests=1"

    def _check_ranks_agree(self, on_ranks: list[torch.Tensor]) -> None:
        first, *others = on_ranks
        if any(relative_errors(states, first).max() > _SAME_TENSOR for states in others):
            remedy = "Check that every rank has the same options, or try another release"
            raise refused(self._name, "the ranks of tp_group have different states", remedy)

    def _differ(self, states: torch.Tensor, expected: torch.Tensor) -> bool:
        # A mean over the tokens, since rounding can send one of them to another expert.
        return not (relative_errors(states, expected).mean(0) <= self._tolerance).all()

    def _prefix_states(self, sequences: list[list[int]]) -> torch.Tensor:
        return self._states(sequences)[: len(self._prefix)]

    def _states(self, sequences: list[list[int]]) -> torch.Tensor:
        states = self._prefill.run(sequences)
        last_hidden = states.last_hidden.float() * self._prefill.last_hidden_scale
        return torch.cat([states.aux.float(), last_hidden[:, None]], dim=1).cpu()

    def _pass_with_hooks(self, sequences: list[list[int]]) -> Observed:
        """A layer's output is what the next one normalises, however the residual is carried."""
        runner = self._prefill.runner
        shape = (sum(map(len, sequences)), runner.model_config.hf_text_config.hidden_size)
        seen: list[list[torch.Tensor]] = [[] for _ in range(len(self._layers) + 1)]

        def record(index: int, *parts: torch.Tensor) -> None:
            if all(torch.is_tensor(part) and part.numel() == shape[0] * shape[1] for part in parts):
                stacked = torch.stack([part.float().reshape(shape) for part in parts])
                seen[index].append(stacked.sum(0).cpu())

        def record_input(
            index: int, _: object, args: tuple[torch.Tensor, ...], kwargs: dict[str, torch.Tensor]
        ) -> None:
            if args:
                given = (*args[:2], kwargs.get("residual"))
                record(index, *(part for part in given if part is not None))

        def record_output(_: object, args: object, output: torch.Tensor) -> None:
            record(-1, output[0] if isinstance(output, tuple) else output)

        with ExitStack() as stack:
            stack.enter_context(self._prefill.without_graphs())
            for index, layer in enumerate(self._layers):
                for norm in modules_named(runner.model, f"layers.{layer + 1}.input_layernorm"):
                    hook = partial(record_input, index)
                    stack.enter_context(norm.register_forward_pre_hook(hook, with_kwargs=True))
            for norm in final_norms(runner.model):
                stack.enter_context(norm.register_forward_hook(record_output))
                if self._layers[-1] == runner.model_config.hf_text_config.num_hidden_layers - 1:
                    hook = partial(record_input, len(self._layers) - 1)
                    stack.enter_context(norm.register_forward_pre_hook(hook, with_kwargs=True))
            return Observed(self._states(sequences), seen)


def _tolerance(model_config: ModelConfig) -> float:
    """For two passes over the same tokens, whose sums may be taken in another order."""
    if model_config.quantization is not None:
        return 0.25  # a batch may share the scale of its activations
    return 0.01 if model_config.dtype == torch.float32 else 0.1


def relative_errors(states: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Token by token, since a real model's first token dwarfs the others."""
    return (states - expected).norm(dim=-1) / expected.norm(dim=-1).clamp_min(1e-30)
