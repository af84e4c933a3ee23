"""Each form of file, before and after `--fix`."""

import codecs
import os
import stat
import subprocess
from pathlib import Path

import pytest

from sglang_compat._cli import main
from tests.check.conftest import found

LAUNCH = "python -m sglang.launch_server"

FIXES = {
    "continued.sh": (
        f"""#!/bin/bash
# café, with --cuda-graph-max-bs in a comment
export SGL_DG_CACHE_DIR="$HOME/dg"  # kept
SGL_DISABLE_TP_MEMORY_INBALANCE_CHECK='1' {LAUNCH} \\
    --model "$MODEL" --dp-size 4 \\
    --enable-dp-attention \\
    --cuda-graph-max-bs=$BS --attention-backend 'nsa' \\
    --disable-cuda-graph \\
    --show-time-cost > log 2>&1 &
""",
        f"""#!/bin/bash
# café, with --cuda-graph-max-bs in a comment
export SGLANG_DG_CACHE_DIR="$HOME/dg"  # kept
SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK='0' {LAUNCH} \\
    --model "$MODEL" --attn-dp-size 4 \\
    --cuda-graph-max-bs-decode=$BS --attention-backend 'dsa' \\
    --disable-decode-cuda-graph --disable-prefill-cuda-graph \\
    > log 2>&1 &
""",
    ),
    "last-lines.sh": (
        "sglang serve m \\\n  --dp ${N} \\\n  --show-time-cost \\\n  --enable-dp-attention\necho done\n",
        "sglang serve m \\\n  --attn-dp-size ${N}\necho done\n",
    ),
    "borrowed.sh": (f"{LAUNCH} --tp 8 --enable-ep-moe", f"{LAUNCH} --tp 8 --ep-size 8"),
    "nested.sh": (
        f'ssh host "{LAUNCH} --max-loaded-loras 4"\ndocker run -e SGL_FORCE_SHUTDOWN=1 image\n',
        f'ssh host "{LAUNCH} --max-host-loras 4"\ndocker run -e SGLANG_FORCE_SHUTDOWN=1 image\n',
    ),
    "prefixed.sh": (
        "ARGS=(\n  --sglang-router-port 1\n  --sglang-attention-backend nsa  # sparse\n  --sglang-cuda-graph-bs 1 2 $(seq 4 8)\n)\n",
        "ARGS=(\n  --sglang-router-port 1\n  --sglang-attention-backend dsa  # sparse\n  --sglang-cuda-graph-bs-decode 1 2 $(seq 4 8)\n)\n",
    ),
    "exports.sh": (
        "set -e\nexport SGL_DG_CACHE_DIR=/a\nexport A=1 SGLANG_ENABLE_CP_V2=1\n",
        "set -e\nexport SGLANG_DG_CACHE_DIR=/a\nexport A=1\n",
    ),
    "serve": (f"#!/bin/sh\n{LAUNCH} --nsa-prefill flashmla_prefill\n", f"#!/bin/sh\n{LAUNCH} --dsa-prefill-backend flashmla_sparse\n"),
    ".env": (
        "A=it's\nSGL_DG_CACHE_DIR = \"a b\" # c\nSGLANG_ENABLE_CP_V2=1\nSGLANG_QUEUED_TIMEOUT_MS=1500\n",
        "A=it's\nSGLANG_DG_CACHE_DIR = \"a b\" # c\nSGLANG_REQ_WAITING_TIMEOUT=1.5\n",
    ),
    "Dockerfile": (
        f"""FROM x
LABEL about=it's
ENV A=1 \\
    # a comment
    SGL_DG_CACHE_DIR=/dg
ENV SGL_FORCE_SHUTDOWN 1
ENV SGLANG_ENABLE_CP_V2=1
RUN {LAUNCH} --max-loaded-loras 2
ENTRYPOINT ["python", "-m", "sglang.launch_server"]
CMD ["--dp-size", "2", "--enable-dp-attention"]
""",
        f"""FROM x
LABEL about=it's
ENV A=1 \\
    # a comment
    SGLANG_DG_CACHE_DIR=/dg
ENV SGLANG_FORCE_SHUTDOWN 1
RUN {LAUNCH} --max-host-loras 2
ENTRYPOINT ["python", "-m", "sglang.launch_server"]
CMD ["--attn-dp-size", "2"]
""",
    ),
    "README.md": (
        f"Don't use --cuda-graph-bs.\n\n```console\n$ {LAUNCH} --model <path> --cuda-graph-bs 1 2 ...\n```\n\n1. Or:\n   ```python\n   import sglang\n   sglang.Engine(cuda_graph_bs=[1])\n   ```\n",
        f"Don't use --cuda-graph-bs.\n\n```console\n$ {LAUNCH} --model <path> --cuda-graph-bs-decode 1 2 ...\n```\n\n1. Or:\n   ```python\n   import sglang\n   sglang.Engine(cuda_graph_bs_decode=[1])\n   ```\n",
    ),
    "calls.py": (
        '''import os
from os import environ as env
import sglang as sgl
from sglang.srt.server_args import ServerArgs as Args
from sglang.srt.utils import get_open_port

os.environ["SGL_DG_CACHE_DIR"] = os.path.join("a", "b")
env.setdefault('SGL_DISABLE_TP_MEMORY_INBALANCE_CHECK', 'true')
os.environ.update({"SGL_FORCE_SHUTDOWN": "1"}, SGLANG_GC_LOG="1")
a = Args(model_path="é€", cuda_graph_max_bs=args.bs, enable_piecewise_cuda_graph=False)
b = sgl.Engine(
    dp_size=n,  # width
    enable_dp_attention=True,
    show_time_cost=True,  # stays
    **{'tool_call_parser': 'qwen25', 'torchao_config': ''},
)

def build():
    options = dict(max_loaded_loras=2)
    options["lora_eviction_policy"] = "fifo"
    return sgl.Engine(show_time_cost=True, **options)
''',
        '''import os
from os import environ as env
import sglang as sgl
from sglang.srt.server_args import ServerArgs as Args
from sglang.srt.utils.network import get_open_port

os.environ["SGLANG_DG_CACHE_DIR"] = os.path.join("a", "b")
env.setdefault('SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK', '0')
os.environ.update({"SGLANG_FORCE_SHUTDOWN": "1"}, SGLANG_LOG_GC="1")
a = Args(model_path="é€", cuda_graph_max_bs_decode=args.bs, disable_prefill_cuda_graph=True)
b = sgl.Engine(
    attn_dp_size=n,  # width
    # stays
    **{'tool_call_parser': 'qwen'},
)

def build():
    options = dict(max_host_loras=2)
    options["device_lora_eviction_policy"] = "fifo"
    return sgl.Engine(**options)
''',
    ),
    "commands.py": (
        f'''import os
run([sys.executable, '-m', 'sglang.launch_server', '--dp', str(n), '--enable-dp-attention', '--disable-cuda-graph'])
os.system(f"{LAUNCH} --model {{m}} "
          f"--cuda-graph-max-bs {{bs}} --show-time-cost")
command = ["sglang", "serve"]
command += ["--max-loaded-loras", "2"]
''',
        f'''import os
run([sys.executable, '-m', 'sglang.launch_server', '--attn-dp-size', str(n), '--disable-decode-cuda-graph', '--disable-prefill-cuda-graph'])
os.system(f"{LAUNCH} --model {{m}} "
          f"--cuda-graph-max-bs-decode {{bs}}")
command = ["sglang", "serve"]
command += ["--max-host-loras", "2"]
''',
    ),
    "serve.yaml": (
        "# é\ndp-size: 4  # wide\nenable-dp-attention: true\ncuda-graph-bs:\n  - 1\n  - 2\ndisable-cuda-graph: yes # both\nenable-ep-moe: false\ntool-call-parser: 'qwen25'\n",
        "# é\nattn-dp-size: 4  # wide\ncuda-graph-bs-decode:\n  - 1\n  - 2\ndisable-decode-cuda-graph: yes # both\ndisable-prefill-cuda-graph: true\ntool-call-parser: 'qwen'\n",
    ),
    "underscores.yml": ("tp_size: 4\ncuda_graph_max_bs:\t8\n", "tp_size: 4\ncuda_graph_max_bs_decode:\t8\n"),
    "serve.json": (
        '{\n\t"dp-size": 4,\n\t"mem-fraction-static": 1e-1,\n\t"enable-dp-attention": true\n}\n',
        '{\n\t"attn-dp-size": 4,\n\t"mem-fraction-static": 1e-1\n}\n',
    ),
}  # fmt: skip

SAVED_AS = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "latin-1": lambda text: text.replace("€", "e").encode("latin-1"),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("name", FIXES)
def test_fix_changes_nothing_else_and_a_second_run_nothing_at_all(check, name, saved_as):
    before, after = map(SAVED_AS[saved_as], FIXES[name])
    clean = found(check({name: FIXES[name][0]}))
    assert found(check({name: before})) == clean != []
    assert Path(name).read_bytes() == before
    report = check({}, "--fix")
    assert Path(name).read_bytes() == after
    assert (found(report), report["status"], report["fixed"]) == ([], 0, len(clean))
    assert check({}, "--fix")["fixed"] == 0


@pytest.mark.parametrize("name", [name for name in FIXES if not name.endswith(".py")])
def test_trailing_spaces_change_no_finding(check, name):
    text = FIXES[name][0]
    assert found(check({name: text.replace("\n", " \t\n")})) == found(check({name: text}))


def test_fixing_for_an_older_release(check):
    check(
        {
            "a.sh": f"{LAUNCH} --attn-dp-size $N --enable-hicache --context-length 4k --cuda-graph-bs-prefill 1 2"
        },
        "--fix",
        release="0.5.7",
    )
    expected = "--dp-size $N --enable-dp-attention --enable-hierarchical-cache --context-length 4000 --piecewise-cuda-graph-tokens '[1, 2]'"
    assert Path("a.sh").read_text() == f"{LAUNCH} {expected}"


def test_a_config_gets_the_key_that_the_releases_loader_takes(check):
    """From 0.5.14 to 0.5.19 the loader refuses the new key, and takes its deprecated alias."""
    assert check({"a.yaml": "cuda-graph-max-bs: 8\n"}, release="0.5.14")["findings"] == []
    check({"a.yaml": "cuda-graph-max-bs-decode: 8\n"}, "--fix", release="0.5.14")
    assert Path("a.yaml").read_text() == "cuda-graph-max-bs: 8\n"


def test_written_for_pins_prefill_graphs_only_where_every_option_is_in_sight(check):
    check({"a.sh": f'{LAUNCH} --port 1\n{LAUNCH} --port 2 "$@"\n'}, "--fix", "--written-for=0.5.9")
    assert (
        Path("a.sh").read_text()
        == f'{LAUNCH} --port 1 --disable-prefill-cuda-graph\n{LAUNCH} --port 2 "$@"\n'
    )


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("inexact.sh", f"{LAUNCH} --enable-piecewise-cuda-graph", ()),
        ("unsupported.sh", f"{LAUNCH} --torchao-config int8wo", ()),
        ("conflict.sh", f"{LAUNCH} --cuda-graph-max-bs 8 --cuda-graph-max-bs-decode 4", ()),
        ("hidden.sh", f"{LAUNCH} --enable-dp-attention $MORE", ()),
        ("config.sh", f"{LAUNCH} --enable-dp-attention --config c.yaml", ()),
        ("twice.sh", f"{LAUNCH} --dp 2 --dp 4 --enable-dp-attention", ()),
        ("read.sh", "export SGL_DG_CACHE_DIR=/a\nmkdir $SGL_DG_CACHE_DIR\n", ()),
        ("block.sh", "if a; then\n  export SGLANG_ENABLE_CP_V2=1\nfi\n", ()),
        ("inverted.sh", "export SGL_DISABLE_TP_MEMORY_INBALANCE_CHECK=$OFF", ()),
        ("option.sh", "export SGLANG_CUTLASS_MOE=1", ()),
        ("append.py", "c = ['sglang', 'serve']\nc.append('--disable-cuda-graph')", ()),
        ("value.py", "import sglang\nsglang.Engine(enable_piecewise_cuda_graph=flag)", ()),
        (
            "shared.py",
            "import sglang\nd = {'cuda_graph_bs': [1]}\nlog(d['cuda_graph_bs'])\nsglang.Engine(**d)",
            (),
        ),
        (
            "guarded.py",
            "try:\n    from sglang.srt.utils import get_open_port\nexcept ImportError:\n    pass",
            (),
        ),
        ("copied.sh", f"{LAUNCH} --tp $N --enable-ep-moe", ()),
        ("json.sh", f'{LAUNCH} --cuda-graph-config "$CONFIG"', ("--written-for=0.5.14",)),
        ("empty.sh", 'export SGL_ENABLE_JIT_DEEPGEMM=""', ()),
        ("selected.sh", "export SGL_FORCE_SHUTDOWN=1\nenv | grep ^SGL_", ()),
        ("replaced.sh", f'C="{LAUNCH} --attention-backend nsa"\n${{C/nsa/fa3}}', ()),
        (
            "chosen.sh",
            "if x; then M=fork.server; else M=sglang.launch_server; fi\npython -m $M --cuda-graph-bs 1",
            (),
        ),
        (
            "Makefile",
            f"define serve\n{LAUNCH} --enable-dp-attention\nendef\na:\n\t$(serve) --dp 8",
            (),
        ),
        (
            "helm.yaml",
            "command: [sglang, serve]\nargs:\n- --dp=8\n{{- if .Values.wide }}\n- --enable-dp-attention\n{{- end }}\n",
            (),
        ),
        (
            "written.py",
            "from sglang.srt.server_args import ServerArgs\na = ServerArgs(enable_dp_attention=True)\na.dp_size = 8",
            (),
        ),
        (
            "patched.py",
            "from sglang.srt.utils import get_open_port\npatch('sglang.srt.utils.get_open_port')",
            (),
        ),
        ("again.sh", f"{LAUNCH} --disable-decode-cuda-graph", ("--written-for=0.5.14",)),
    ],
)
def test_what_is_inexact_or_ambiguous_is_reported_and_left(check, name, content, options):
    report = check({name: content}, "--fix", *options, release="0.5.12" if options else "1.0.1")
    assert (report["status"], len(found(report)), Path(name).read_text()) == (1, 1, content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.sh", f"{LAUNCH} --dp-sise 4 --enable-dp-attention"),
        ("a.json", '{"dp-size": 4.0, "enable-dp-attention": true}'),
        ("a.py", "import sglang\nsglang.Engine(dp_size='4', enable_dp_attention=True)"),
    ],
)
def test_a_switch_is_not_dropped_because_its_size_is_malformed(check, name, content):
    assert len(found(check({name: content}, "--fix"))) == 2
    assert Path(name).read_text() == content


def test_the_mode_and_links_survive_and_a_failed_write_leaves_the_file_whole(check, monkeypatch):
    before, after = FIXES["borrowed.sh"]
    check({"a.sh": before})
    os.chmod("a.sh", 0o750)
    os.symlink("a.sh", "link.sh")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: os.close(-1))
        assert check({}, "--fix")["status"] == 2
    assert (Path("a.sh").read_text(), sorted(os.listdir())) == (before, ["a.sh", "link.sh"])
    check({}, "--fix", paths=["link.sh"])
    assert (Path("a.sh").read_text(), stat.S_IMODE(os.stat("a.sh").st_mode)) == (after, 0o750)
    assert os.path.islink("link.sh")


def test_diff_is_a_patch_and_writes_nothing(check, capsys):
    check({name: before for name, (before, _) in FIXES.items()})
    assert main(["check", ".", "--release=1.0.1", "--diff"]) == 1
    assert Path("serve").read_text() == FIXES["serve"][0]
    subprocess.run(["git", "apply", "-"], input=capsys.readouterr().out.encode(), check=True)
    assert {name: Path(name).read_text() for name in FIXES} == {
        name: after for name, (_, after) in FIXES.items()
    }


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("run.sh", f"docker run lmsysorg/sglang:v{{}} {LAUNCH} --cuda-graph-max-bs 8\n"),
        ("run.sh", "docker run -e SGL_DG_CACHE_DIR=/a lmsysorg/sglang:v{}-cu130\n"),
        ("run.sh", f'pip install "sglang[all]=={{}}"\n{LAUNCH} --cuda-graph-max-bs 8\n'),
        ("run.sh", f"docker run lmsysorg/sglang:${{{{TAG:-v{{}}}}}} {LAUNCH} --cuda-graph-bs 8\n"),
        ("run.sh", f"V={{}}\npip install sglang==$V\n{LAUNCH} --cuda-graph-bs 8\n"),
        ("Dockerfile", f"ARG V=v{{}}\nFROM lmsysorg/sglang:$V\nCMD {LAUNCH} --cuda-graph-bs 8\n"),
        ("Dockerfile", f"FROM lmsysorg/sglang:v{{}}\nCMD {LAUNCH} --cuda-graph-max-bs 8\n"),
        ("compose.yaml", f"image: lmsysorg/sglang:v{{}}\ncommand: {LAUNCH} --cuda-graph-bs 8\n"),
    ],
)
def test_a_file_that_pins_a_release_is_fixed_only_for_that_release(check, name, content):
    pinned = content.format("0.5.3.post1")
    *_, finding = check({name: pinned}, "--fix")["findings"]
    assert "pins SGLang 0.5.3.post1" in finding["message"]
    assert Path(name).read_text() == pinned
    assert check({name: content.format("1.0.1")}, "--fix")["fixed"] == 1


@pytest.mark.parametrize(
    ("allowed", "fixed"),
    [("<0.5.10", 0), (">=0.5.6, <0.6", 0), ("==0.5.*", 0), ("~=0.5.9", 0), (">=0.5.6", 1)],
)
def test_a_range_of_releases_must_allow_one_that_is_checked(check, allowed, fixed):
    script = f'pip install "sglang{allowed}"\n{LAUNCH} --cuda-graph-bs 8\n'
    assert check({"run.sh": script}, "--fix")["fixed"] == fixed


def test_the_pin_of_another_package_does_not_stop_a_fix(check):
    script = f"pip install mini-sglang==0.1.0 sglang-router==0.3.2\n{LAUNCH} --cuda-graph-bs 8\n"
    assert check({"run.sh": script}, "--fix")["fixed"] == 1
