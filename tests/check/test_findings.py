import os
import subprocess
import sys

import pytest

from sglang_compat._cli import main
from tests.check.conftest import found
from tests.check.test_fixes import LAUNCH

BROKEN = f"{LAUNCH} --cuda-graph-bs 1\n"

LOOK_ALIKES = {
    "other.py": '''import sglang
from sqlalchemy import Engine
import vllm

Engine(cuda_graph_bs=1), vllm.ServerArgs(show_time_cost=True), self.sglang.Engine(echo=1)
run(["vllm", "serve", "--enable-dp-attention"]), run(["pkill", "-f", "sglang.launch_server"])
settings["SGL_DG_CACHE_DIR"] = os.environ.get("SGL_DG_CACHE_DIR")
print("Start python -m sglang.launch_server --port 1 and then wait; it's slow.")

def local():
    from sglang import Engine
    return Engine(model_path="m", tp_size=size, dtype=torch.bfloat16, attention_backend=name)

def shadowed(sglang):
    return sglang.Engine(echo=1)
''',
    "other.sh": f"""vllm serve m --enable-dp-attention --cuda-graph-bs 1
python -m sglang_router.launch_router --cuda-graph-bs 1
sglang serve --model-path flux --num-gpus 2
python -m sglang_router.launch_server --router-policy random
echo "{LAUNCH} --cuda-graph-bs 1" SGL_DG_CACHE_DIR=1
# {LAUNCH} --cuda-graph-bs 1
{LAUNCH} --tp $((A * 2)) --port 1 | tee log; other --cuda-graph-bs 1
case $1 in a) echo ;; esac
cat <<EOF
it's text
EOF
train --sglang-server-concurrency 4 MY_SGL_DG_CACHE_DIR=1
""",
    "vllm.yaml": "model: m\ntensor-parallel-size: 2\nport: 1\nmax-model-len: 4096\ngpu-memory-utilization: 0.9\n",
    "train.yaml": "lr: 0.1\nepochs: 2\nwarmup: 1\nshow_time_cost: true\n",
    "sharded.yaml": "model_path: m\ntp_size: 2\nlr: 0.1\n",
    "template.yaml": "{{ not yaml\n",
    "package.json": '{"name": "sglang", "config": {"cuda-graph-bs": [1]}}',
    "notes.md": f"Once, `{LAUNCH} --cuda-graph-bs 1`.\n```diff\n- {LAUNCH} --cuda-graph-bs 1\n```\n",
    "notes.txt": BROKEN,
    "binary": b"\x7fELF\0\0\1\0sglang\xff" * 9,
    "broken.py": "def (",
}  # fmt: skip


def test_look_alikes_do_not_fire(check):
    report = check(LOOK_ALIKES)
    assert (report["findings"], report["status"]) == ([], 0)


@pytest.mark.parametrize("flag", ["--enable-ep-moe", "--enable-dp-attention"])
def test_a_size_that_cannot_be_seen_is_not_guessed(check, flag):
    finding = check({"a.sh": f"{LAUNCH} {flag} $MORE"})["findings"][0]
    assert (finding["severity"], finding["replacement"], finding["fixable"]) == (
        "error",
        None,
        False,
    )
    assert "_size" in finding["message"]


def test_the_module_may_be_attached_to_its_flag(check):
    report = check({"a.sh": "python -msglang.launch_server --cuda-graph-bs 1"})
    assert found(report) == [(1, 31, "--cuda-graph-bs-decode 1")]


def test_a_finding_says_where_what_and_instead(check):
    (finding,) = check({"a/b.py": "import sglang\nsglang.Engine('é', cuda_graph_bs=[1])"})[
        "findings"
    ]
    assert finding.pop("message").endswith("accept cuda_graph_bs. The call will raise TypeError.")
    assert finding == {
        "file": "a/b.py",
        "line": 2,
        "column": 20,
        "severity": "error",
        "kind": "rewritten",
        "releases": ["1.0.1"],
        "replacement": "cuda_graph_bs_decode=[1]",
        "fixable": True,
        "check": "option",
    }


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.py", "from sglang import Engine\nEngine(**vars(args))"),
        ("a.py", "from sglang import *\ndef f(kw):\n    Engine(**kw)"),
        ("a.py", "from sglang.multimodal_gen.envs import Anything"),
        ("a.py", "c = ['sglang', 'serve']\nc.append('--port')"),
        ("a.py", "run(['sglang', 'serve'] + more)"),
        ("a.sh", f"{LAUNCH} --trust-remote-code $MORE"),
        ("a.sh", f'{LAUNCH} --port 1 "${{ARGS[@]}}"'),
    ],
)
def test_what_cannot_be_known_is_counted(check, name, content):
    report = check({name: content})
    assert (report["findings"], sum(report["not_checked"].values()), report["status"]) == ([], 1, 0)


@pytest.mark.parametrize(
    ("statement", "release", "replacement"),
    [
        ("from sglang.srt.patch_torch import monkey_patch_torch_reductions", "0.5.9", "from sglang.srt.utils.patch_torch import monkey_patch_torch_reductions"),
        ("from sglang.srt.utils.network import get_free_port", "0.5.9", "from sglang.srt.utils.common import get_free_port"),
        ("from sglang.srt.distributed import get_pp_group", "1.0.1", "from sglang.srt.distributed.parallel_state import get_pp_group"),
        ("from sglang.srt.layers.dp_attention import get_attention_tp_group", "0.5.16", "from sglang.srt.distributed.parallel_state import get_attn_tp_group"),
        ("from sglang.srt.server_args import get_global_server_args", "0.5.20", "from sglang.srt.runtime_context import get_server_args"),
        ("from sglang.srt.utils.common import broadcast_pyobj", "1.0.1", "from sglang.srt.utils.process_group import broadcast_pyobj"),
        ("from sglang.srt.utils.process_group import broadcast_pyobj", "0.5.9", "from sglang.srt.utils.common import broadcast_pyobj"),
        ("from sglang.srt.entrypoints.http_server import _launch_subprocesses", "0.5.10", "from sglang.srt.entrypoints.engine import Engine"),
        # These names exist elsewhere on the release, as other things.
        ("from sglang.srt.runtime_context import get_device", "0.5.9", None),
        ("from sglang.srt.layers import communicator", "1.0.1", None),
        ("from sglang.srt.managers.scheduler_components.idle_sleeper import IdleSleeper", "0.5.1", "from sglang.srt.managers.scheduler import IdleSleeper"),
        ("from sglang.srt.utils import get_local_ip", "0.5.9", None),
        ("import sglang.srt.runtime_context", "0.5.9", None),
    ],
)  # fmt: skip
def test_imports(check, statement, release, replacement):
    assert [r for *_, r in found(check({"a.py": statement}, release=release))] == [replacement]


def test_imports_that_resolve_through_another_module_are_fine(check):
    source = "from sglang.srt.utils import kill_process_tree, torch\nfrom sglang.srt.managers.schedule_batch import Req"
    assert check({"a.py": source})["findings"] == []


@pytest.mark.parametrize(
    ("statement", "fixed"),
    [
        ("from sglang.srt.utils import set_prometheus_multiproc_dir", 1),
        ("from sglang.srt.managers.scheduler import set_prometheus_multiproc_dir", 0),
    ],
)
def test_only_an_import_that_once_resolved_is_fixed(check, statement, fixed):
    report = check({"a.py": statement}, "--fix")
    assert (report["fixed"], len(report["findings"])) == (fixed, 1 - fixed)


def test_several_releases(check):
    releases = ("--release=0.5.9", "--release=0.5.14")
    report = check({"a.sh": BROKEN}, *releases)
    assert [(f["releases"], f["severity"]) for f in report["findings"]] == [
        (["1.0.1"], "error"),
        (["0.5.14"], "warning"),
    ]
    assert report["works_on"] == ["0.5.9", "0.5.14"]


def test_a_comment_silences_a_line(check):
    mark = "# sglang-compat: ignore"
    script = f"{BROKEN[:-1]}  {mark}\n{mark}\n{LAUNCH} \\\n --cuda-graph-bs 1\n{BROKEN}"
    python = (
        f"import sglang\nsglang.Engine(\n  cuda_graph_bs=[1],  {mark}\n  show_time_cost=True,\n)"
    )
    check({"a.sh": script, "b.py": python})
    assert [(f["file"], f["line"]) for f in check({})["findings"]] == [("a.sh", 5), ("b.py", 4)]


def test_passthrough(check):
    files = {
        "a.sh": f"{LAUNCH} --enable-spec-capture --port 1",
        "b.py": "import sglang\nsglang.Engine(enable_spec_capture=True)",
    }
    assert [f["kind"] for f in check(files)["findings"]] == ["unknown"] * 2
    assert check({}, "--passthrough=enable_spec_capture")["findings"] == []


@pytest.mark.parametrize("key", ["model-path", "model_path"])
def test_a_config_of_ordinary_keys_is_recognised(check, key):
    report = check({"a.yaml": f"{key}: m\nattention-backend: nsa\n"})
    assert found(report) == [(2, 1, "attention-backend: dsa")]


def test_a_config_is_known_by_the_command_that_loads_it(check):
    assert check({"c.yaml": "host: a\nport: x\n"})["findings"] == []
    (finding,) = check({"a.sh": f"{LAUNCH} --config c.yaml"})["findings"]
    assert (finding["file"], finding["line"], finding["kind"]) == ("c.yaml", 2, "invalid")


def test_secrets_stay_out_of_findings(check):
    report = check({"a.sh": f"{LAUNCH} --admin-api-key hunter2 --api-kye=hunter2"}, release="0.5.4")
    assert (len(report["findings"]), "hunter2" in str(report)) == (2, False)


BOMB = "cuda-graph-bs: &a0 [1, 1]\n" + "".join(
    f"lora-paths: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(9)
)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.py", "import sglang\ndef (", "not valid Python"),
        ("a.py", "import sglang\nx = " + "(" * 5000, "not valid Python"),
        ("a.sh", f"{LAUNCH} --host 'a\n", "never closed"),
        ("a.sh", "sglang " + "$(" * 5000, "nests commands"),
        ("a.yaml", "cuda-graph-bs: [1\n", "not valid YAML"),
        ("a.yaml", BOMB, "over the limits"),
        ("a.yaml", "cuda-graph-bs: " + "[" * 100_000, "over the limits"),
        ("a.json", '{"cuda-graph-bs": [1],}', "not valid JSON"),
        ("a.sh", "#" * 5_000_001, "over the limit of 5 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unreadable_file_is_named_and_the_rest_are_checked(check, name, content, cause):
    report = check({name: content, "z.sh": BROKEN})
    messages = {f["file"]: f["message"] for f in report["findings"]}
    assert (messages.keys(), report["status"]) == ({name, "z.sh"}, 2)
    assert cause in messages[name]


def test_a_missing_path(check):
    assert check({}, paths=["absent"])["status"] == 2


@pytest.mark.parametrize("repository", [True, False])
def test_ignored_files_links_and_pipes(check, repository):
    if repository:
        subprocess.run(["git", "init", "-q"], check=True)
    os.symlink(".", "loop")
    os.symlink("self.sh", "self.sh")
    os.mkfifo("pipe.sh")
    files = {
        ".gitignore": "build/\n*.sh\n!keep*\n",
        "build/keep.sh": BROKEN,
        "a.sh": BROKEN,
        "b/keep me.sh": BROKEN,
    }
    assert [f["file"] for f in check(files)["findings"]] == ["b/keep me.sh"]
    assert [f["file"] for f in check({}, paths=["build", "a.sh"])["findings"]] == [
        "build/keep.sh",
        "a.sh",
    ]


def test_github_annotations_escape_what_they_quote(check, capsys):
    check({"a,b\n::error::x.sh": BROKEN})
    main(["check", ".", "--release=1.0.1", "--format=github"])
    annotation, _, summary = capsys.readouterr().out.splitlines()
    assert annotation.startswith("::error file=a%2Cb%0A%3A%3Aerror%3A%3Ax.sh,line=1,col=32,")
    assert annotation.endswith("%0Ause: --cuda-graph-bs-decode 1")
    assert summary == "1 error(s); 1 fixable with --fix."


@pytest.mark.parametrize(
    ("terminal", "no_color", "coloured"), [(True, "", True), (True, "1", False), (False, "", False)]
)
def test_colour(check, capsys, monkeypatch, terminal, no_color, coloured):
    check({"a.sh": BROKEN})
    os.environ.update(NO_COLOR=no_color, TERM="xterm")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
    main(["check", "a.sh", "--release=1.0.1"])
    out = capsys.readouterr().out
    assert ("\033[31m" in out, "a.sh:1:32:" in out) == (coloured, True)
