"""A folder sink. Importing it, as each scheduler does, also lets DP attention start on a CPU."""

import os

import pytest

from sglang_compat._capture.sinks.folder import FolderSink
from tests import emulation

emulation.dp_attention(pytest.MonkeyPatch())


def keep(sample):
    FolderSink(os.environ["SINK_FOLDER"]).write(sample, replace=False, is_late=lambda: False)
