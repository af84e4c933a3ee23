"""Ranks that are set up differently would add up unrelated states, or crash in a collective."""

from __future__ import annotations

from typing import Any

from ..._errors import refusal


def check_same_setup(on_ranks: list[tuple[dict[str, Any], dict[str, int]]]) -> None:
    """Each rank gives its settings, and the fingerprints of the weights that it read."""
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
