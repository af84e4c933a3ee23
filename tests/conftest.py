import os
import warnings

import pytest

import sglang_compat as sc
from sglang_compat import _errors

# The tests in real/ need a release, which the matrix installs and names.
collect_ignore = [] if os.environ.get("EXPECTED_SGLANG") else ["real"]


@pytest.fixture(autouse=True)
def _fresh_warnings():
    """Each test starts as a new process would, and sees only the warnings that it asks for."""
    _errors._warned.clear()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sc.CompatWarning)
        yield
