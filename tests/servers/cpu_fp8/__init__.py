"""Importing this lets a CPU run block-wise FP8, in the way of `cpu_experts`."""

import pytest

from tests.families import kernels

kernels.block_fp8(pytest.MonkeyPatch())
