"""Test parameters that say where they run, and which cell of the table of families they fill."""

import pytest

from tests.families.checkpoints import FAMILIES


def case(variant, feature, *values, on=None):
    """For a test that takes the `family` fixture indirectly."""
    recipe = FAMILIES[variant]
    marks = [
        pytest.mark.shows(variant.partition(" (")[0], feature),
        pytest.mark.on(*(on or recipe.releases)),
    ]
    return pytest.param(variant, *values, marks=marks, id="-".join(map(str, (variant, *values))))
