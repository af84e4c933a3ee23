"""A check is one file, and has a name."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sglang_compat
from sglang_compat._check import registry
from sglang_compat._check.facts import Import

ARGS = "from sglang.srt.server_args import ServerArgs\nimport dataclasses\n"
EXAMPLES = {
    "call": "from sglang.srt.utils import kill_process_tree\nkill_process_tree(no_such_keyword=1)",
    "dataclass-use": f"{ARGS}dataclasses.fields(ServerArgs)",
    "import": "from sglang.srt.utils import get_open_port",
    "member": "from sglang.srt import utils\nutils.get_open_port()",
    "option": f"{ARGS}ServerArgs(cuda_graph_bs=[1])",
    "option-attribute": f"{ARGS}ServerArgs().cuda_graph_bs",
    "route": "import sglang\npost(f'{url}/update_weights_from_tensor')",
    "variable": "os.environ['SGL_DG_CACHE_DIR'] = '/a'",
    "file": "import sglang\ndef (",
}
NEW_CHECK = """
from ..facts import Import
from ..findings import Diagnostic
from ..registry import check

@check("new", on=Import)
def check_new(statement, target):
    yield Diagnostic(statement.position, "warning", "import", statement.name)
"""


def test_the_manual_lists_every_check():
    manual = (Path(__file__).parents[2] / "docs" / "check.md").read_text()
    table = manual.partition("| Check |")[2].partition("\n\n")[0]
    assert sorted(re.findall(r"^\| `(.+?)` ", table, re.MULTILINE)) == list(registry.all_checks())


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_finding_names_its_check(check, name):
    assert {finding["check"] for finding in check({"a.py": EXAMPLES[name]})["findings"]} == {name}


def test_two_checks_cannot_share_a_name():
    registry.all_checks()
    with pytest.raises(ValueError, match="Two checks are named import"):
        registry.check("import", on=Import)(lambda statement, target: ())


def test_one_more_file_is_one_more_check_in_a_vendored_copy(tmp_path):
    copy = shutil.copytree(Path(sglang_compat.__file__).parent, tmp_path / "trainer" / "shim")
    (copy / "_check" / "checks" / "new.py").write_text(NEW_CHECK)
    (tmp_path / "a.py").write_text(EXAMPLES["import"])
    command = ["-m", "trainer.shim", "check", "a.py", "--release=1.0.1", "--format=json"]
    done = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True)
    findings = json.loads(done.stdout)["findings"]
    assert [(f["check"], f["column"]) for f in findings] == [("import", 30), ("new", 30)]
