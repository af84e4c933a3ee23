"""Ranks that are set up differently would add up unrelated states, or crash in a collective."""

from __future__ import annotations

from typing import NamedTuple, Protocol, TypeVar

from ..._base.errors import refusal

Value = TypeVar("Value")


class Gather(Protocol):
    def __call__(self, value: Value, /) -> list[Value]:
        """The `value` of every rank. Every rank must call it."""


class Setup(NamedTuple):
    settings: dict[str, object]
    fingerprints: dict[str, int]  # of the weights that the rank read


def check_same_setup(on_ranks: list[Setup]) -> None:
    (settings, weights), *others = on_ranks
    for other_settings, other_weights in others:
        for name, value in settings.items():
            if other_settings[name] != value:
                message = (
                    f"The ranks of tp_group differ in {name}: {value} and {other_settings[name]}. "
                    "Give the same arguments on each."
                )
                raise refusal("conflict", "tp_group", message)
        for name, fingerprint in weights.items():
            if other_weights.get(name, fingerprint) != fingerprint:
                message = (
                    f"The ranks of tp_group read different values for {name}. "
                    "Give each of them the same checkpoint."
                )
                raise refusal("conflict", "model_path", message)
