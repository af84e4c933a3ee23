"""Only the branch that runs is checked, and what goes through this library is left alone."""

from pathlib import Path

import pytest

HEAD = """\
import importlib.metadata, importlib.util, os
import sglang, sglang_compat as sc
from packaging.version import Version
from sglang.srt.server_args import ServerArgs
"""
OLD_CALL = "sglang.Engine(cuda_graph_max_bs=8)"


@pytest.mark.parametrize(
    "is_old",
    [
        "sglang.__version__.startswith('0.5')",
        "Version(sglang.__version__) < Version('1.0.0')",
        "Version('1.0.0') > Version(importlib.metadata.version('sglang'))",
        "tuple(map(int, sglang.__version__.split('.'))) < (1, 0, 0)",
        "not sc.get_release().since('1.0.0')",
        "'cuda_graph_max_bs' in sc.get_release()",
        "hasattr(ServerArgs, 'cuda_graph_max_bs')",
        "importlib.util.find_spec('sglang.srt.patch_torch')",
    ],
)
def test_only_the_branch_that_runs_is_checked_and_it_is_never_edited(check, is_old):
    assert check({"a.py": f"{HEAD}if {is_old}:\n    {OLD_CALL}\n"})["findings"] == []
    text = f"{HEAD}if {is_old}:\n    pass\nelse:\n    {OLD_CALL}\n"
    (finding,) = check({"a.py": text}, "--fix")["findings"]
    assert (finding["severity"], Path("a.py").read_text()) == ("error", text)


@pytest.mark.parametrize(
    "code",
    [
        "sc.engine(cuda_graph_max_bs=8)",
        "server_args = {'cuda_graph_max_bs': 8}\nsc.launch('m', **server_args)",
        "sc.translate(argv=['--cuda-graph-max-bs', '8'])",
        "os.environ['SGL_DG_CACHE_DIR'] = '/a'\nsc.apply_env()",
    ],
)
def test_what_this_library_translates_may_have_any_spelling(check, code):
    assert check({"a.py": HEAD + code})["findings"] == []
