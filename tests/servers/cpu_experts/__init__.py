"""Importing this lets a CPU run experts that are split over ranks.

It holds no model, but SGLang imports an "external model package" on every rank.
"""

import pytest

from tests.families import kernels

kernels.fused_experts(pytest.MonkeyPatch())
