import importlib.util

import pytest

if importlib.util.find_spec("sglang") is None:
    pytest.skip("these tests need a real release of SGLang", allow_module_level=True)

import tests.real  # noqa: F401  (it turns on Triton's interpreter)
