"""Programs that a careless fix would change. Each is run before and after `--fix`."""

import pytest

from tests.check.conftest import checked
from tests.check.launches import assert_same_launches

L = "python -m sglang.launch_server --model m"
WORDS = repr(L.split())[1:-1]
DP, BS = "--enable-dp-attention", "--cuda-graph-max-bs 8"
HEAD = "import functools, os, shlex, subprocess, sglang\nfrom sglang.srt.server_args import ServerArgs\n"

# Each with how many of its findings are fixed, and how many are left.
SHELL = [
    (f'A=(--tp 8 --dp-size 4 {DP} {BS})\n{L} "${{A[@]}}"', 2, 0),
    (f'C=({L} --tp 8 {DP})\nC+=(--dp-size 4)\n"${{C[@]}}"', 1, 0),
    (f'C=({L} --enable-ep-moe)\nC+=(--tp 8)\n"${{C[@]}}"', 1, 0),
    (f'C="{L} --dp-size 4"\nC="$C {DP}"\nC+=" {BS}"\neval $C', 1, 1),
    (f"{L} --dp-size 4 ${{WIDE:+{DP}}} {BS}", 1, 1),
    (f"{L} --dp-size 4 {DP}>&1", 0, 1),
    (f'MORE="--dp-size 8"\n{L} --dp-size 4 {DP} $MORE', 0, 1),
    (f"bash <<EOF\nexport SGL_DG_CACHE_DIR=/c\n{L} \\\\\n  --dp-size 4 \\\\\n  {DP} \\\\\n  {BS}\nEOF", 3, 0),
    (f"bash <<EOF\n{L} --tp 8 --enable-ep-moe \\\\\n  --tp 4 {BS}\nEOF", 1, 1),
    (f'more() {{ A+=(--dp-size 4); }}\nA=({DP})\nmore\n{L} "${{A[@]}}"', 0, 1),
    (f'A=(--tp 8)\ngo() {{ {L} "${{A[@]}}" --enable-ep-moe; }}\ngo\nA=(--tp 2)\ngo', 0, 1),
    (f'A=({DP})\nserve() {{ {L} "${{A[@]}}"; }}\nserve', 0, 1),
    (f'F="{DP}"\nserve() {{ {L} --dp 4 $F; }}\nserve; F=""; serve', 0, 1),
    (f"IFS=$'\\n'; G='--disable-cuda-graph'; {L} $G", 0, 1),
    (f'V=$(echo sglang.__version__)\ncase $V in\n  0.5.*) {L} {BS} ;;\nesac', 0, 1),
    (f'[ -n "$WIDE" ] && \\\n  export SGLANG_ENABLE_SPEC_V2=1\n{L}', 0, 1),
    ("if true; then\n" + "  # a long comment\n" * 40 + f"  export SGLANG_ENABLE_SPEC_V2=1\nfi\n{L}", 0, 1),
    (f"{'#' * 40}\nexport SGL_DG_CACHE_DIR=/c\n{L}", 1, 0),
    (f'export SGL_DG_CACHE_DIR=/c\n{L} --host "step #1" --download-dir "$SGL_DG_CACHE_DIR"', 0, 1),
    (f"SGL_DG_CACHE_DIR=/c {L}\nSGLANG_DG_CACHE_DIR=/c {L}", 0, 1),
    (f"a() {{ export SGL_DG_CACHE_DIR=/c; }}\nb() {{ export SGLANG_DG_CACHE_DIR=/c; }}\na\n{L}", 0, 1),
    (f"export SGL_DG_CACHE_DIR=/c\nunset SGLANG_DG_CACHE_DIR\n{L}", 0, 1),
]  # fmt: skip
PYTHON = [
    ("a = ServerArgs(dp_size=4, enable_dp_attention=True)\nassert a.dp_size == 4", 0, 1),
    ("a = ServerArgs(dp_size=4, enable_dp_attention=True)\nassert vars()['a'] and print(a) is None", 0, 1),
    ("sizes = iter([8, 4])\nsglang.Engine(tp_size=next(sizes), enable_ep_moe=True)", 0, 1),
    ("if WIDE:\n    os.environ['SGL_DG_CACHE_DIR'] = '/c'\nelse:\n    os.environ['SGLANG_DG_CACHE_DIR'] = '/c'\nsglang.Engine()", 0, 1),
    (f"env = os.environ.copy()\nenv['SGL_DG_CACHE_DIR'] = '/c'\nsubprocess.run([{WORDS}], env=env)", 1, 0),
    (f"os.system('SGL_DG_CACHE_DIR=/c {L}')", 1, 0),
    (f"os.system('{L} --tp {{}} --enable-ep-moe --port {{}}'.format(8, 3000))", 0, 1),
    (f"os.system(' '.join(['{L}', '--tp 8', '{BS}']))", 1, 0),
    ("def f(**more):\n    sglang.Engine(**{'cuda_graph_max_bs': 8, **more})\nf(cuda_graph_max_bs=16)", 0, 1),
    (f"class S:\n    def go(self):\n        self.c = [{WORDS}, '{DP}']\n        self.c += ['--dp-size', '4']\n        subprocess.run(self.c)\nS().go()", 0, 1),
    (f"c = [{WORDS}, '{DP}']\nsubprocess.run([*c, '--dp-size', '4'])", 1, 0),
    (f"subprocess.run(shlex.split('{L} {DP}') + ['--dp-size', '4'])", 1, 0),
    ("o = {'cuda_graph_max_bs': 8}\nsglang.Engine(**o)\nassert {**o, 'run': 1}['cuda_graph_max_bs'] == 8", 0, 1),
    ("functools.partial(sglang.Engine, cuda_graph_max_bs=8)(port=1)", 1, 0),
    ("o = dict(dp_size=4)\nsglang.Engine(**o, enable_dp_attention=True)\nsglang.Engine(**o)", 0, 1),
    ("o = dict(dp_size=4)\nif False:\n    o.update(enable_dp_attention=True)\nsglang.Engine(**o)", 0, 1),
    ("o = {}\nif WIDE:\n    o.update(cuda_graph_max_bs=8)\nelse:\n    o.update(cuda_graph_max_bs_decode=8)\nsglang.Engine(**o)", 0, 1),
    ("e = sglang.Engine(dp_size=4, enable_dp_attention=True)\nassert e.dp_size == 4", 0, 1),
    (f"c = [{WORDS}, '--dp', '4']\ndef go():\n    subprocess.run(c)\ngo()\nc += ['{DP}']\ngo()", 0, 1),
    ("OPTIONS = {'cuda_graph_max_bs': 8}\nsglang.Engine(**OPTIONS)", 0, 1),
    ("OPTIONS = {'cuda_graph_max_bs': 8}\ndef go():\n    sglang.Engine(**OPTIONS)\ngo()", 0, 1),
]  # fmt: skip


@pytest.mark.parametrize(
    ("kind", "text", "fixed", "left"),
    [
        *(("shell", *case) for case in SHELL),
        *(("python", HEAD + text, *counts) for text, *counts in PYTHON),
    ],
    ids=range(len(SHELL) + len(PYTHON)),
)
def test_it_launches_the_same_and_never_passes_with_stale_options(kind, text, fixed, left):
    result = checked(kind, text)
    fixable = [finding.fixable for finding in result.findings if finding.severity != "note"]
    assert (fixable.count(True), fixable.count(False)) == (fixed, left)
    assert_same_launches(
        kind, text, text if result.fixed is None else result.fixed, is_clean=not left
    )


@pytest.mark.parametrize(
    ("name", "text", "status"),
    [
        ("Dockerfile", f"FROM x\nCMD {L} --dp-size 4 \\\n    # attention\n    {DP}\nEXPOSE 1\n", 1),
        ("Dockerfile", "FROM x AS old\nENV SGL_DG_CACHE_DIR=/c\nFROM y\nENV SGLANG_DG_CACHE_DIR=/c\n", 1),
        ("Dockerfile", f'FROM x\nENTRYPOINT [{WORDS.replace(chr(39), chr(34))}, "{DP}"]\n', 1),
        ("trainer.yaml", "model_path: m\ndp_size: 4\nenable_dp_attention: true\nmem_fraction_static: 0.8\nlr: 0.1\n", 1),
        ("compose.yaml", f"services:\n  s:\n    entrypoint: {L} {DP}\n    command: --port 1\n", 1),
        ("recipe.yaml", "sglang:\n  cuda_graph_max_bs: 8\n", 1),
        ("other.yaml", "# vllm serve --config other.yaml\nmodel: m\nenable-lora: true\nmax-loras: 4\nstream-interval: 2\n", 0),
        ("train.sh", f"python train.py --sglang-dp-size 4 --sglang-{DP[2:]}\n", 1),
        ("train.sh", "python train.py rollout.sglang.cuda_graph_max_bs=8\n", 1),
    ],
    ids=range(9),
)  # fmt: skip
def test_other_programs_and_other_stages_are_left_alone(check, tmp_path, name, text, status):
    assert check({name: text}, "--fix")["status"] == status
    assert (tmp_path / name).read_text() == text
